#include "config/topology.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "config/addresses.hpp"
#include "config/route_kind.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

void check_listener(const Route& route, const Endpoint& listen, Problems& problems) {
  if (uses_sockets(route)) return;
  if (is_loopback(listen)) {
    problems.add(listen.origin,
                 fmt::format("{} is a loopback address, which rdma_cm opens to every RDMA port; "
                             "give a port's address, or 0.0.0.0 if you mean all",
                             listen.host));
  } else if (is_multicast(listen) && (has_listener(route) || listen.port != 0)) {
    problems.add(listen.origin,
                 fmt::format("{} is a multicast group; give an RDMA port's address, or bridge the "
                             "group by its number with protocol datagrams",
                             listen.host));
  }
}

void check_source_of(const Route& route, const Endpoint& source, const Endpoint& target,
                     Problems& problems) {
  const bool stays_on_this_machine = is_loopback(source) && is_loopback(target);
  if (!uses_sockets(route) || !stays_on_this_machine) check_source(source, target, problems);
}

void check_backend(const Route& route, const Backend& backend, Problems& problems) {
  const Endpoint& target = backend.endpoint;
  if (is_wildcard(target)) {
    problems.add(target.origin,
                 fmt::format("{} is not one host; give the server's address", target.host));
  } else if (!uses_sockets(route) && is_multicast(target) != is_multicast(route.listen)) {
    problems.add(target.origin, fmt::format("{} is {}a multicast group; listen and to must both be "
                                            "groups, or neither",
                                            target.host, is_multicast(target) ? "" : "not "));
  }
  if (backend.source) check_source_of(route, *backend.source, target, problems);
}

void check_source_rule(const Route& route, const SourceRule& rule, Problems& problems) {
  if (!has_listener(route)) {
    return problems.add(rule.origin, "a bridge has no clients; give it one address");
  }
  const Address& first = rule.addresses.address;
  for (const Backend& backend : route.backends) {
    check_source_of(route, {first.host(), 0, first, rule.origin}, backend.endpoint, problems);
  }
}

using Port = std::pair<std::optional<PortSpace>, std::uint16_t>;
struct Listener {
  Endpoint endpoint;
  /// The index of its route.
  std::size_t route;
  bool is_of_child;
};
using Listeners = std::multimap<Port, Listener>;

/// Reports a clash between a listener and an earlier one. Returns true if there is none.
bool add_listener(const Route& route, const Listener& listener, Listeners& listeners,
                  Problems& problems) {
  const Endpoint& listen = listener.endpoint;
  const Port port{route.kind->port_space(), listen.port};
  const auto [first, last] = listeners.equal_range(port);
  for (auto entry = first; entry != last; ++entry) {
    const Endpoint& other = entry->second.endpoint;
    if (!is_wildcard(listen) && !is_wildcard(other) && !same_host(listen, other)) continue;
    // Child routes share their listeners, and a client's dialled address tells them apart.
    if (!route.parent.empty() && entry->second.is_of_child) continue;
    // A socket's wildcard takes the port in its own family only.
    const bool families_differ =
        listen.address && other.address && listen.address->family() != other.address->family();
    if (uses_sockets(route) && families_differ) continue;
    problems.add(listen.origin,
                 fmt::format("{} clashes with {}{}; give each route its own address or port",
                             listen.to_string(), place_of(other, listen.origin),
                             same_host(listen, other) ? "" : ", as a wildcard takes the port"));
    return false;
  }
  listeners.emplace(port, listener);
  return true;
}

/// Indexes the listeners by port, leaving out each route that clashes with an earlier one.
Listeners check_clashes(const std::vector<Route>& routes, Problems& problems) {
  Listeners listeners;
  std::map<std::string_view, const Endpoint*> names;
  for (std::size_t index = 0; index < routes.size(); ++index) {
    const auto is_free = [&](const Endpoint& each) {
      return is_multicast(each) ||
             add_listener(routes[index], {each, index, !routes[index].parent.empty()}, listeners,
                          problems);
    };
    if (!std::ranges::all_of(routes[index].listen_endpoints(), is_free)) continue;
    const Endpoint& listen = routes[index].listen;
    if (const auto [same_name, fresh] = names.emplace(routes[index].name, &listen); !fresh) {
      problems.add(
          {listen.origin.file, listen.origin.line, "name"},
          fmt::format("{} also names the route for {}; give each its own name",
                      quote(routes[index].name), place_of(*same_name->second, listen.origin)));
    }
  }
  return listeners;
}

/// Finds routes that lead back to themselves. A backend may be another of the relay's listeners, so
/// this searches depth first for a cycle.
class LoopFinder {
 public:
  LoopFinder(const std::vector<Route>& routes, Listeners listeners,
             std::span<const Address> own_addresses, Problems& problems)
      : routes_(routes),
        listeners_(std::move(listeners)),
        own_addresses_(own_addresses),
        problems_(problems),
        states_(routes.size(), State::unseen) {}

  void visit(std::size_t index) {
    if (states_[index] != State::unseen) return;
    states_[index] = State::on_path;
    for (const Backend& backend : routes_[index].backends) {
      const auto next = route_at(backend.endpoint, routes_[index].kind->port_space());
      if (!next) continue;
      if (states_[*next] == State::on_path) report(backend.endpoint, *next == index);
      visit(*next);
    }
    states_[index] = State::done;
  }

 private:
  enum class State : std::uint8_t { unseen, on_path, done };

  [[nodiscard]] bool is_own(const Endpoint& target) const {
    return is_loopback(target) ||
           (target.address && std::ranges::count(own_addresses_, target.address->with_port(0)) > 0);
  }

  [[nodiscard]] std::optional<std::size_t> route_at(const Endpoint& target,
                                                    std::optional<PortSpace> space) const {
    const auto [first, last] = listeners_.equal_range({space, target.port});
    for (auto entry = first; entry != last; ++entry) {
      const Endpoint& listen = entry->second.endpoint;
      if (is_wildcard(listen) ? is_own(target) : same_host(listen, target))
        return entry->second.route;
    }
    return std::nullopt;
  }

  void report(const Endpoint& target, bool directly) {
    problems_.add(target.origin,
                  fmt::format("{} {}, so the route points at itself; give the server's address",
                              target.to_string(),
                              directly ? "is where this route listens"
                                       : "is another route, which leads back to this one"));
  }

  const std::vector<Route>& routes_;
  Listeners listeners_;
  std::span<const Address> own_addresses_;
  Problems& problems_;
  std::vector<State> states_;
};

}  // namespace

std::string place_of(const Endpoint& endpoint, const Origin& seen_from) {
  const Origin& origin = endpoint.origin;
  return fmt::format("{} on line {}{}", endpoint.to_string(), origin.line,
                     origin.file == seen_from.file ? "" : " of " + origin.file);
}

void check_source(const Endpoint& source, const Endpoint& target, Problems& problems) {
  const bool other_family = source.address && target.address
                                ? source.address->family() != target.address->family()
                                : is_gid(source) != is_gid(target);
  if (is_wildcard(source) || is_loopback(source) || is_multicast(source)) {
    problems.add(source.origin,
                 fmt::format("{} is not the address of an RDMA port; give one", source.host));
  } else if (other_family) {
    problems.add(source.origin,
                 fmt::format("{} cannot reach {}; give a source of the same address family",
                             source.host, target.host));
  }
}

void check_topology(const Config& config, std::span<const Address> own_addresses,
                    Problems& problems) {
  for (const Route& route : config.routes) {
    for (const Endpoint& listen : route.listen_endpoints()) check_listener(route, listen, problems);
    for (const Backend& backend : route.backends) check_backend(route, backend, problems);
    for (const SourceRule& rule : route.source_rules) check_source_rule(route, rule, problems);
  }
  for (const RouteKind* kind : route_kinds()) {
    std::vector<const Route*> routes;
    for (const Route& route : config.routes) {
      if (route.kind == kind && !route.has_problem) routes.push_back(&route);
    }
    kind->check_addresses(routes, problems);
  }
  LoopFinder finder(config.routes, check_clashes(config.routes, problems), own_addresses, problems);
  for (std::size_t index = 0; index < config.routes.size(); ++index) finder.visit(index);
}

}  // namespace ibrelay::config
