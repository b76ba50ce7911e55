#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "base/os/socket.hpp"
#include "cm/ids.hpp"
#include "cm/path_finder.hpp"
#include "cm/subnets.hpp"
#include "config/addresses.hpp"
#include "config/load.hpp"
#include "config/source_rules.hpp"
#include "control/routing/device_checks.hpp"
#include "control/routing/route_kind.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/error.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds resolve_timeout = 4s;

std::string port_of(const CmId& id) {
  if (id.get()->verbs == nullptr) return "every RDMA port";
  return fmt::format("{}:{}", id.get()->verbs->device->name, id.get()->port_num);
}

std::string cause_of(const Error& error) { return std::generic_category().message(error.code()); }

void report_bind_failure(const std::string& subject, const Address& address, const Error& error,
                         Report& report) {
  const std::string start = "cannot listen on " + address.to_string();
  if (error.code() == EADDRINUSE) {
    report.warning(subject, start + ": it is taken, which is right only if this relay is running",
                   "rdma resource show cm_id  # then stop the other listener");
  } else if (address.family() == AF_IB && error.code() != EACCES) {
    report.problem(subject, start + ": no port has that GID, or its device takes only IP addresses",
                   "ibv_devinfo -v | grep GID  # then listen on one of these, or on an IP address");
  } else if (error.code() == EACCES) {
    report.problem(subject, start + ": this user may not use ports below 1024",
                   fmt::format("sudo sysctl -w net.ipv4.ip_unprivileged_port_start={}  # or grant "
                               "CAP_NET_BIND_SERVICE",
                               address.port()));
  } else {
    report.problem(subject,
                   fmt::format("{}: no RDMA port has that address ({})", start, cause_of(error)),
                   fmt::format("sudo ip address add {}/LENGTH dev INTERFACE  # one that rdma link "
                               "shows; or listen on an address listed above",
                               address.host()));
  }
}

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

void check_socket(const std::string& subject, const config::Route& route, Report& report) {
  const Address address = route.listen.address.value_or(Address());
  const std::string where = fmt::format("{}/{}", address.to_string(), route.protocol);
  const bool is_tcp = route.kind->port_space() == config::PortSpace::tcp;
  try {
    os::listening_socket(address, is_tcp ? SOCK_STREAM : SOCK_DGRAM);
    report.ok(subject, "can listen on " + where);
  } catch (const Error& error) {
    if (error.code() == EADDRINUSE) {
      report.warning(subject,
                     fmt::format("cannot listen on {}: it is taken, which is right only if this "
                                 "relay is running",
                                 where),
                     "sudo ss -lntup  # then stop the other listener");
    } else if (error.code() == EACCES) {
      report_bind_failure(subject, address, error, report);
    } else {
      report.problem(subject, fmt::format("cannot listen on {}: {}", where, cause_of(error)),
                     fmt::format("sudo ip address add {}/LENGTH dev INTERFACE", address.host()));
    }
  }
}

/// Looks up `target` in the routing table, without sending anything. Throws Error if there is no
/// route.
void check_ip_route(const std::string& subject, const Address& source, const Address& target,
                    Report& report) {
  report.ok(subject, fmt::format("has a route to {}, from {}", target.to_string(),
                                 os::source_towards(target, source).host()));
}

void check_listen(const std::string& subject, const config::Route& route,
                  const config::Endpoint& endpoint, Report& report) {
  if (uses_sockets(route)) return check_socket(subject, route, report);
  const Address address = endpoint.address.value_or(Address());
  const EventChannel channel;
  const CmId id(channel, space_of(route));
  try {
    id.bind(address.in_port_space(space_of(route)));
    report.ok(subject, fmt::format("can listen on {}, on {}", endpoint.to_string(), port_of(id)));
    check_device_of(id, subject, route, report);
  } catch (const Error& error) {
    report_bind_failure(subject, address, error, report);
  }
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

void report_no_path(const std::string& subject, const Address& source, const Address& target,
                    const Error& error, Report& report) {
  const std::string text = fmt::format("has no path to {}: {}", target.to_string(), error.what());
  if (error.code() == ENETDOWN) {
    report.problem(subject, text, "sminfo  # until a subnet manager answers");
  } else if (target.family() == AF_IB) {
    report.problem(subject, text, "ibv_devinfo -v | grep GID  # on the server, to check its GID");
  } else if (error.code() == ETIMEDOUT || error.code() == EHOSTUNREACH) {
    report.problem(subject, text, "ping -c 3 " + target.host() + "  # until the server answers");
  } else if (error.code() == EADDRNOTAVAIL && source.family() != AF_UNSPEC) {
    report.problem(subject, text,
                   fmt::format("sudo ip address add {}/LENGTH dev INTERFACE  # or change source",
                               source.host()));
  } else {
    report.problem(subject, text,
                   fmt::format("sudo ip route add {} dev INTERFACE  # one that rdma link shows",
                               target.host()));
  }
}

void check_backend(const std::string& subject, const config::Route& route,
                   const config::Backend& backend, Report& report) {
  const config::Endpoint& endpoint = backend.endpoint;
  std::vector<Address> targets;
  try {
    targets = endpoint.address ? std::vector{*endpoint.address}
                               : Address::resolve(endpoint.host, endpoint.port);
  } catch (const Error&) {
    report.problem(subject, "cannot resolve the name " + endpoint.host,
                   fmt::format("echo 'ADDRESS {}' | sudo tee -a /etc/hosts  # or correct the name",
                               endpoint.host));
    return;
  }
  for (const Address& target : targets) {
    const std::vector<Address> sources =
        backend.source ? std::vector{backend.source->address.value_or(Address())}
                       : cm::sources_towards(target);
    for (const Address& source : sources) {
      try {
        return check_path(subject, route, source, target, report);
      } catch (const Error& error) {
        if (&target == &targets.back() && &source == &sources.back()) {
          report_no_path(subject, source, target, error, report);
        }
      }
    }
  }
}

void check_source_rules(const std::string& subject, const config::Route& route, Report& report) {
  const std::vector<Address> own = config::interface_addresses();
  for (const config::SourceRule& rule : route.source_rules) {
    const std::vector<Address> missing = config::missing_addresses(rule, own);
    const std::string clients = config::format_subnet(rule.clients);
    if (missing.empty()) {
      report.ok(subject, "has every source address for " + clients);
      continue;
    }
    report.problem(
        subject, fmt::format("lacks {}, for clients in {}", config::list_briefly(missing), clients),
        fmt::format("sudo ip address add {}/LENGTH dev INTERFACE  # for each, on the port that "
                    "reaches the backends",
                    missing.front().host()));
  }
}

void check_route(const std::string& subject, const config::Route& route, Report& report) {
  for (const config::Endpoint& own : control::kind_of(route).bound_addresses(route)) {
    check_listen(subject, route, own, report);
  }
  if (!has_listener(route)) return;
  check_source_rules(subject, route, report);
  for (const config::Backend& backend : route.backends)
    check_backend(subject, route, backend, report);
}

}  // namespace

void check_routes(const config::Config& config, Report& report) {
  for (const config::Route& route : config.routes) {
    const std::string subject = "route " + route.name;
    try {
      check_route(subject, route, report);
    } catch (const Error&) {
      report.problem(subject, "cannot be tried without an RDMA device and rdma_cm",
                     "ibrelay doctor  # and apply its fixes first");
    }
  }
}

}  // namespace ibrelay::doctor
