#include <fmt/format.h>

#include <cerrno>
#include <map>
#include <system_error>

#include "base/os/socket.hpp"
#include "cm/ids.hpp"
#include "cm/path_finder.hpp"
#include "cm/subnets.hpp"
#include "control/routing/device_checks.hpp"
#include "control/routing/route_kind.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/error.hpp"
#include "tools/doctor/checks.hpp"
#include "tools/doctor/health.hpp"
#include "tools/doctor/interfaces.hpp"

namespace ibrelay::doctor {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds resolve_timeout = 4s;

std::string port_of(const CmId& id) {
  if (id.get()->verbs == nullptr) return "every RDMA port";
  return fmt::format("{}:{}", id.get()->verbs->device->name, id.get()->port_num);
}

std::string cause_of(const Error& error) { return std::generic_category().message(error.code()); }

rdma_port_space space_of(const config::Route& route) {
  return route.kind->port_space() == config::PortSpace::reliable ? RDMA_PS_TCP : RDMA_PS_UDP;
}

/// Asks the device of a bound id, if it has one, whether it can carry the route.
void check_device_of(const CmId& id, const std::string& subject, const config::Route& route,
                     Report& report) {
  if (id->verbs == nullptr) return;
  const worker::Device device(ibv_get_device_name(id->verbs->device));
  const std::string reason = control::DeviceChecks().unsupported_reason(device, route);
  if (reason.empty()) return;
  report.problem(
      subject, reason,
      fmt::format("ibv_devinfo -v -d {}  # shows its transport and limits", device.name));
}

/// Looks up `target` in the routing table, without sending anything. Throws Error if there is no
/// route.
void check_ip_route(const std::string& subject, const Address& source, const Address& target,
                    Report& report) {
  report.ok(subject, fmt::format("has a route to {}, from {}", target.to_string(),
                                 os::source_towards(target, source).host()));
}

/// Reports the path to `target`. Throws Error if there is none.
void check_path(const std::string& subject, const config::Route& route, const Address& source,
                const Address& target, Report& report) {
  if (uses_sockets(route)) return check_ip_route(subject, source, target, report);
  const cm::PathFinder finder(space_of(route), resolve_timeout);
  const CmId& id = finder.id();
  try {
    finder.resolve_address(source, target);
  } catch (const Error& error) {
    if (error.code() == ETIMEDOUT) cm::require_managed_port(id, target);
    throw cm::explain_gid(error, target);
  }
  if (const int code = finder.resolve_route()) throw cm::explain_path_failure(id, code);
  report.ok(subject, fmt::format("has a path to {}, from {} on {}", target.to_string(),
                                 id.local_address().host(), port_of(id)));
  check_device_of(id, subject, route, report);
}

struct NoPath {
  std::string text;
  std::string fix;
};

class RouteChecks {
 public:
  RouteChecks(const Machine& machine, Report& report) : interfaces_(machine), report_(report) {}

  /// Throws Error if rdma_cm cannot be used.
  void check(const config::Route& route) {
    Facing side = Facing::clients;
    for (const config::Endpoint& own : control::kind_of(route).bound_addresses(route)) {
      check_listen(route, own, std::exchange(side, Facing::servers));
    }
    if (!has_listener(route)) return;
    for (const config::Backend& backend : route.backends) check_backend(route, backend);
  }

  [[nodiscard]] const std::vector<ReachableBackend>& reachable() const { return reachable_; }

 private:
  void check_listen(const config::Route& route, const config::Endpoint& endpoint, Facing side) {
    const std::string subject = subject_of(route);
    const Address address = endpoint.address.value_or(Address());
    if (uses_sockets(route)) {
      const std::string where = fmt::format("{}/{}", address.to_string(), route.protocol);
      const bool is_tcp = route.kind->port_space() == config::PortSpace::tcp;
      try {
        os::listening_socket(address, is_tcp ? SOCK_STREAM : SOCK_DGRAM);
        return report_.ok(subject, "can listen on " + where);
      } catch (const Error& error) {
        return report_bind_failure(route, address, where, side, error);
      }
    }
    const EventChannel channel;
    const CmId id(channel, space_of(route));
    try {
      id.bind(address.in_port_space(space_of(route)));
      report_.ok(subject,
                 fmt::format("can listen on {}, on {}", endpoint.to_string(), port_of(id)));
      check_device_of(id, subject, route, report_);
    } catch (const Error& error) {
      report_bind_failure(route, address, address.to_string(), side, error);
    }
  }

  /// A text names only as much of the address as is at fault, so that routes with one fault share
  /// one finding.
  void report_bind_failure(const config::Route& route, const Address& address,
                           const std::string& where, Facing side, const Error& error) {
    const std::string subject = subject_of(route);
    const std::string on_host = "cannot listen on " + address.host();
    if (error.code() == EACCES) {
      report_.problem(subject, fmt::format("this user may not listen on port {}", address.port()),
                      fmt::format("sudo sysctl -w net.ipv4.ip_unprivileged_port_start={}  # or "
                                  "grant CAP_NET_BIND_SERVICE",
                                  address.port()));
    } else if (address.family() == AF_IB && error.code() != EADDRINUSE) {
      report_.problem(
          subject, on_host + ": no port has that GID, or its device takes only IP addresses",
          "ibv_devinfo -v | grep GID  # then listen on one of these, or on an IP address");
    } else if (error.code() != EADDRINUSE && interfaces_.lacks(address)) {
      report_.problem(subject, on_host + ": this machine lacks that address",
                      interfaces_.command_to_add(address, side, route));
    } else if (error.code() == EADDRINUSE ||
               (error.code() == EADDRNOTAVAIL && !uses_sockets(route))) {
      // rdma_cm gives EADDRNOTAVAIL for a port that a wildcard listener has taken.
      report_.warning(
          subject,
          fmt::format("cannot listen on {}: it is taken, which is right only if this "
                      "relay is running",
                      where),
          fmt::format("{}  # then stop the other listener",
                      uses_sockets(route) ? "sudo ss -lntup" : "rdma resource show cm_id"));
    } else if (uses_sockets(route)) {
      report_.problem(subject, fmt::format("{}: {}", on_host, cause_of(error)),
                      "ip -brief address  # then listen on one of these");
    } else {
      report_.problem(
          subject, fmt::format("{}: no RDMA port has that address ({})", on_host, cause_of(error)),
          "rdma link  # then listen on an address of one of these ports");
    }
  }

  void check_backend(const config::Route& route, const config::Backend& backend) {
    const config::Endpoint& endpoint = backend.endpoint;
    std::vector<Address> targets;
    try {
      targets = endpoint.address ? std::vector{*endpoint.address}
                                 : Address::resolve(endpoint.host, endpoint.port);
    } catch (const Error&) {
      return report_.problem(
          subject_of(route), "cannot resolve the name " + endpoint.host,
          fmt::format("echo 'ADDRESS {}' | sudo tee -a /etc/hosts  # or correct the name",
                      endpoint.host));
    }
    std::optional<NoPath> failure;
    for (auto target = targets.begin(); target != targets.end(); ++target) {
      const std::vector<Address> sources =
          backend.source ? std::vector{backend.source->address.value_or(Address())}
                         : cm::sources_towards(*target);
      for (const Address& source : sources) {
        failure = try_path(route, source, *target);
        if (!failure) return note_reachable({route, backend, source, {target, targets.end()}});
      }
    }
    if (failure) report_.problem(subject_of(route), failure->text, failure->fix);
  }

  void note_reachable(ReachableBackend found) {
    // The relay does not judge a child route's backends, since a server need not offer every side
    // channel.
    if (!found.route.parent.empty()) return;
    if (!found.backend.check || found.backend.check->interval) {
      return reachable_.push_back(std::move(found));
    }
    report_.ok(subject_of(found.route),
               fmt::format("backend {} is not checked, as it has check: off",
                           found.backend.endpoint.to_string()));
  }

  /// Reports the path if there is one. A missing path is looked for only once, because that can
  /// take seconds.
  std::optional<NoPath> try_path(const config::Route& route, const Address& source,
                                 const Address& target) {
    // A child route goes to its parent's servers, so it shares the parent's failures.
    const std::tuple key(source, target.with_port(0), uses_sockets(route) && route.parent.empty());
    if (const auto known = missing_paths_.find(key); known != missing_paths_.end()) {
      return known->second;
    }
    try {
      check_path(subject_of(route), route, source, target, report_);
      return std::nullopt;
    } catch (const Error& error) {
      return missing_paths_[key] = explain_no_path(route, source, target, error);
    }
  }

  [[nodiscard]] NoPath explain_no_path(const config::Route& route, const Address& source,
                                       const Address& target, const Error& error) const {
    if (interfaces_.lacks(source)) {
      return {fmt::format("cannot connect from {}: this machine lacks that address", source.host()),
              interfaces_.command_to_add(source, Facing::servers, route)};
    }
    const std::string text = fmt::format("has no path to {}: {}", target.host(), error.what());
    if (error.code() == ENETDOWN) return {text, "sminfo  # until a subnet manager answers"};
    if (target.family() == AF_IB) {
      return {text, "ibv_devinfo -v | grep GID  # on the server, to check its GID"};
    }
    if (error.code() == ETIMEDOUT || error.code() == EHOSTUNREACH) {
      return {text, "ping -c 3 " + target.host() + "  # until the server answers"};
    }
    const auto link = interfaces_.link_to(source, route);
    if (!link && source.family() != AF_UNSPEC && error.code() != ENETUNREACH) {
      return {text, "rdma link  # then set source to an address of one of these ports"};
    }
    const std::string interface =
        link ? link->interface : interfaces_.likeliest(Facing::servers, route);
    if (interface.empty()) return {text, find_an_interface};
    return {text, fmt::format("sudo ip route add {} dev {}  # if the server is on that port's "
                              "network, and its address is right",
                              target.host(), interface)};
  }

  const Interfaces interfaces_;
  Report& report_;
  std::map<std::tuple<Address, Address, bool>, NoPath> missing_paths_;
  std::vector<ReachableBackend> reachable_;
};

}  // namespace

void check_routes(const Machine& machine, const config::Config& config, Report& report) {
  RouteChecks checks(machine, report);
  for (const config::Route& route : config.routes) {
    try {
      checks.check(route);
    } catch (const Error&) {
      report.problem(subject_of(route), "cannot be tried without an RDMA device and rdma_cm",
                     "ibrelay doctor  # and apply its fixes first");
    }
  }
  check_health(checks.reachable(), report);
}

}  // namespace ibrelay::doctor
