// Reliable connections whose messages carry memory keys. An adapter from src/protocols finds the
// keys, and the data that they name crosses through staging memory.

#include <fmt/core.h>

#include "config/allow.hpp"
#include "kinds/staged/accept_first_session.hpp"
#include "kinds/staged/admission.hpp"
#include "kinds/staged/client_servers.hpp"
#include "kinds/staged/identity.hpp"
#include "kinds/staged/keys.hpp"
#include "kinds/staged/nfs3.hpp"
#include "kinds/staged/settings.hpp"
#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::kinds::staged {
namespace {

using config::Route;

const protocols::Protocol& adapter_of(const Route& route) { return *settings_of(route).adapter; }

class Kind final : public control::RouteKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    std::vector<config::Preset> all;
    for (const protocols::Protocol* adapter : protocols::all()) all.push_back(preset_of(*adapter));
    return all;
  }
  [[nodiscard]] config::Keys<config::Backend> backend_keys() const override {
    return {subsystems_key()};
  }
  [[nodiscard]] std::uint16_t default_port(const Route& route) const override {
    return adapter_of(route).default_port;
  }
  void require_keys(const config::Node& node, const Route& route,
                    config::Problems& problems) const override {
    if (adapter_of(route).serves_storage) config::check_has_allow(node, route, problems);
  }
  void check(const config::Node& node, const Route& route,
             config::Problems& problems) const override {
    check_limits(node, route, problems);
    if (adapter_of(route).servers_trust_addresses) check_has_source(node, route, problems);
    check_nfs3(node, route, problems);
  }
  void check_addresses(std::span<const Route* const> routes,
                       config::Problems& problems) const override {
    std::vector<const Route*> trusting;
    std::ranges::copy_if(routes, std::back_inserter(trusting), [](const Route* route) {
      return adapter_of(*route).servers_trust_addresses;
    });
    check_one_identity_each(trusting, problems);
    check_nfs3_listeners(routes, problems);
  }
  void check_without_placement(const Route& route, const Route& leader) const override {
    if (adapter_of(route).affinity != protocols::Affinity::strict) return;
    throw config::BadValue(explain_missing_lists(route, leader));
  }
  [[nodiscard]] std::optional<config::SideChannels> side_channels(
      const Route& route) const override {
    if (!settings_of(route).nfs3) return std::nullopt;
    return config::SideChannels{settings_of(route).callbacks_from};
  }
  [[nodiscard]] bool has_subsystems(const Route& route) const override {
    return adapter_of(route).identifies_clients;
  }
  [[nodiscard]] bool is_checked_by_default(const Route& route) const override {
    return adapter_of(route).is_checked_by_default;
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::reliable;
  }
  [[nodiscard]] Wording wording() const override {
    return {"connections", "staging_size", "max_queue_depth"};
  }
  [[nodiscard]] OneSided one_sided() const override { return OneSided::staged; }
  [[nodiscard]] std::string describe_size_limit(const Route& route) const override {
    return fmt::format("{} allows", route.protocol);
  }

  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    const control::Claim claim = largest_claim(route);
    return claim.own + claim.followers;
  }
  [[nodiscard]] LeaseSizes lease_sizes(const Route& route) const override {
    return {.per_connection = largest_lease(route), .set_aside = largest_lease(route)};
  }
  [[nodiscard]] QpDemand largest_qp(const Route& route) const override {
    const protocols::Demand demand = adapter_of(route).demand(settings_of(route).limits);
    worker::Depths most;
    for (const protocols::Shape& shape : {demand.first, demand.follower}) {
      for (const worker::Side side : worker::both_sides) {
        most.send = std::max(most.send, worker::StagedConnection::send_depth(shape, side));
      }
      most.receive = std::max({most.receive, shape.request_slots, shape.reply_slots});
    }
    return {IBV_QPT_RC, most};
  }

  std::variant<control::Claim, control::Refusal> examine(const cm::Requested& request,
                                                         const control::Routes& routes,
                                                         control::Ticket& ticket) const override {
    return examine_request(request, routes, ticket);
  }
  [[nodiscard]] cm::PrivateData refusal_data(const Route& route) const override {
    return cm::PrivateData(adapter_of(route).reject_data);
  }
  [[nodiscard]] protocols::Affinity affinity(const Route& route) const override {
    return adapter_of(route).affinity;
  }
  [[nodiscard]] bool has_health_check(const Route& route) const override {
    return adapter_of(route).probe != nullptr;
  }
  [[nodiscard]] protocols::Probe probe(const Route& route) const override {
    return has_health_check(route) ? adapter_of(route).probe() : RouteKind::probe(route);
  }
  [[nodiscard]] bool servers_trust_low_ports(const Route& route) const override {
    return adapter_of(route).servers_trust_addresses;
  }
  [[nodiscard]] bool is_safe_to_probe(const Route& route) const override {
    return has_health_check(route);
  }
  [[nodiscard]] bool servers_explain_rejections(const Route& route) const override {
    return adapter_of(route).serves_storage;
  }
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& origin, control::Ticket ticket,
      const cm::Requested& request) const override {
    if (!ticket.opening.early_accept_data.empty()) {
      return std::make_unique<AcceptFirstSession>(origin, std::move(ticket), request);
    }
    return std::make_unique<StagedSession>(origin, std::move(ticket), request);
  }
};

}  // namespace

const control::RouteKind& kind() {
  static const Kind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::staged
