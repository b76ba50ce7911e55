// A TCP or UDP port, forwarded for the side channels that go with a service on RDMA.

#include <fmt/core.h>

#include "config/addresses.hpp"
#include "config/allow.hpp"
#include "config/shared_keys.hpp"
#include "config/source_rules.hpp"
#include "config/subnets.hpp"
#include "control/session/session.hpp"
#include "kinds/sockets/callbacks.hpp"
#include "kinds/sockets/nfs3.hpp"
#include "kinds/sockets/settings.hpp"
#include "kinds/sockets/tcp_acceptor.hpp"
#include "kinds/sockets/udp_acceptor.hpp"

namespace ibrelay::kinds::sockets {
namespace {

using config::Route;

/// This limit keeps a side channel from using up what the RDMA routes need.
constexpr std::uint32_t default_max_connections = 4096;

config::Preset preset_with(std::string_view protocol, const config::Keys<Route>& own) {
  const config::Keys<Route> rpc{
      config::kind_field("rewrite_rpcbind", &Settings::rewrite_rpcbind, config::true_or_false(),
                         "Whether rpcbind's replies give the address that the client dialled, in "
                         "place of the server's. It is for port 111, and every allowed client must "
                         "have a source address of its own"),
      config::kind_host_field({.name = "callbacks_from",
                               .help = "The address from which the relay passes a server's "
                                       "callbacks on to clients. It needs a wildcard `listen`",
                               .placeholder = "ADDRESS",
                               .expected = std::string(config::callbacks_form)},
                              &Settings::callbacks_from, config::read_callbacks_from)};
  return {{.protocol = protocol,
           .kind_settings = config::KindSettings::of(Settings()),
           .max_connections = default_max_connections},
          config::joined({own, rpc, config::client_keys()})};
}

/// Whether every allowed client has a source address that no other client has.
bool maps_clients_one_to_one(const Route& route) {
  std::vector<config::Subnet> ranges;
  for (const config::SourceRule& rule : route.source_rules) {
    const auto has_its_clients = [&](const config::Subnet& each) {
      return overlap(each, rule.clients);
    };
    const auto shares_its_range = [&](const config::Subnet& each) {
      return overlap(each, rule.addresses);
    };
    if (std::ranges::none_of(route.allow, has_its_clients)) continue;
    if (!is_one_to_one(rule) || std::ranges::any_of(ranges, shares_its_range)) return false;
    ranges.push_back(rule.addresses);
  }
  return has_rule_for_every_client(route);
}

void check_is_ip_host(const config::Endpoint& endpoint, const Route& route,
                      config::Problems& problems) {
  if (!is_gid(endpoint) && !is_multicast(endpoint)) return;
  problems.add(
      endpoint.origin,
      fmt::format("{} is {}, which protocol {} cannot use; give a host's IP address", endpoint.host,
                  is_gid(endpoint) ? "a GID" : "a multicast group", route.protocol));
}

control::Cost cost_with(std::uint64_t memory, std::uint64_t open_files, const Route& route) {
  // If the relay may answer a client's calls itself, it also holds the server's end of the
  // connection.
  const bool may_answer = settings_of(route).program != nullptr;
  return {.memory = memory,
          .connections = 1,
          .socket_connections = 1,
          .open_files = open_files + (may_answer ? 1 : 0)};
}

class SocketKind : public control::RouteKind {
  void require_keys(const config::Node& node, const Route& route,
                    config::Problems& problems) const final {
    config::check_has_allow(node, route, problems);
  }
  void check(const config::Node& node, const Route& route, config::Problems& problems) const final {
    check_callbacks(route, problems);
    if (settings_of(route).rewrite_rpcbind && !route.allow.empty() &&
        !maps_clients_one_to_one(route)) {
      problems.add(
          node.find("rewrite_rpcbind")->origin,
          "would let two clients hold one NFSv3 lock, as source does not map every allowed "
          "client one to one; remove the routes for rpcbind, mountd, lockd and statd, and "
          "add to the nfs route:\n    nfs3: true");
    }
    if (route.service_level) {
      problems.add(node.find("service_level")->origin,
                   fmt::format("means nothing for protocol {}; remove it", route.protocol));
    }
  }
  void check_addresses(std::span<const Route* const> routes,
                       config::Problems& problems) const final {
    for (const Route* route : routes) {
      check_is_ip_host(route->listen, *route, problems);
      for (const config::Backend& backend : route->backends) {
        check_is_ip_host(backend.endpoint, *route, problems);
      }
    }
  }
  void look_up_names(Route& route, config::Problems& problems) const final {
    Settings& settings = route.kind_settings.as<Settings>();
    if (!settings.dialled || !settings.callbacks_from) return;
    look_up_name(*settings.dialled, family_of(route.listen), problems);
    look_up_name(*settings.callbacks_from, family_of(route.listen), problems);
  }
  [[nodiscard]] bool uses_open_files() const final { return true; }
  [[nodiscard]] bool is_safe_to_probe(const Route& /*route*/) const final { return true; }
  [[nodiscard]] bool servers_trust_low_ports(const Route& /*route*/) const final { return true; }

  // These concern queue pairs and connect requests, of which a socket has none.
  [[nodiscard]] OneSided one_sided() const final { return OneSided::impossible; }
  [[nodiscard]] std::string describe_size_limit(const Route& /*route*/) const final { return {}; }
  [[nodiscard]] QpDemand largest_qp(const Route& /*route*/) const final { return {}; }
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& /*origin*/, control::Ticket /*ticket*/,
      const cm::Requested& /*request*/) const final {
    return nullptr;
  }
};

class TcpKind final : public SocketKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    config::Keys<Route> timers = config::reliable_keys();
    std::erase_if(timers, [](const config::Key<Route>& key) {
      return key.info.name != "close_timeout" && key.info.name != "keepalive";
    });
    return {preset_with("tcp", timers)};
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::tcp;
  }
  [[nodiscard]] std::vector<Route> children_of(const Route& parent) const override {
    return nfs3_children_of(parent, "tcp");
  }
  [[nodiscard]] bool has_health_check(const Route& /*route*/) const override { return true; }
  [[nodiscard]] Wording wording() const override { return {"connections"}; }
  /// A connection has two sockets and two pipes. Its memory is an estimate of the kernel's buffers.
  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    return cost_with(128U << 10, 6, route);
  }
  [[nodiscard]] std::unique_ptr<control::Acceptor> make_acceptor(
      const control::AcceptorOrigin& origin) const override {
    return std::make_unique<TcpAcceptor>(origin);
  }
};

class UdpKind final : public SocketKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    using namespace std::chrono_literals;
    return {preset_with("udp",
                        {config::kind_field("idle_timeout", &Settings::idle_timeout,
                                            config::duration_between(1s, 24h),
                                            "How long a flow may be silent before it expires")})};
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::udp;
  }
  [[nodiscard]] std::vector<Route> children_of(const Route& parent) const override {
    return nfs3_children_of(parent, "udp");
  }
  [[nodiscard]] Wording wording() const override { return {"flows"}; }
  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    return cost_with(64U << 10, 1, route);
  }
  [[nodiscard]] std::unique_ptr<control::Acceptor> make_acceptor(
      const control::AcceptorOrigin& origin) const override {
    return std::make_unique<UdpAcceptor>(origin);
  }
};

}  // namespace
}  // namespace ibrelay::kinds::sockets

namespace ibrelay::kinds::tcp {

const control::RouteKind& kind() {
  static const sockets::TcpKind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::tcp

namespace ibrelay::kinds::udp {

const control::RouteKind& kind() {
  static const sockets::UdpKind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::udp
