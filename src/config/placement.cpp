#include "config/placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include <sstream>
#include "config/addresses.hpp"
#include "config/client_servers.hpp"
#include "config/route_kind.hpp"
#include "config/subnets.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

bool lacks_clients(const Backend& backend) { return !backend.clients; }

void check_lists(const Route& route) {
  if (const auto odd = std::ranges::find_if(route.backends, lacks_clients);
      odd != route.backends.end()) {
    throw BadValue(fmt::format("backend {} lists no clients; list them for every backend, or none",
                               quote(odd->name)));
  }
  if (route.clustered || !route.backends.front().subsystems.empty() || !has_listener(route)) {
    throw BadValue("clients does not go with clustered, subsystems or a bridge; remove one");
  }
  std::map<std::pair<Address, unsigned>, const Backend*> listed;
  for (const Backend& backend : route.backends) {
    for (const Subnet& subnet : backend.clients.value()) {
      const auto entry = listed.try_emplace({subnet.address, subnet.prefix_length}, &backend).first;
      if (entry->second == &backend) continue;
      throw BadValue(fmt::format("backends {} and {} both list {}; keep it on one",
                                 quote(entry->second->name), quote(backend.name),
                                 format_subnet(subnet)));
    }
  }
}

/// The key `to` with the lists that keep each client where `recorded` says that it is.
std::string backends_with_clients(const Route& route, const ClientServers& recorded) {
  Route placed = route;
  for (Backend& backend : placed.backends) {
    backend.clients = recorded.clients_of(route, backend);
  }
  Backend& first = *std::ranges::find(placed.backends, false, &Backend::backup);
  for (const Subnet& subnet : route.allow) {
    const Backend* owner = backend_for(subnet.address, placed);
    const bool is_one_host = subnet.prefix_length == 8 * subnet.address.host_bytes().size();
    if (owner == nullptr || !is_one_host) first.clients.value().push_back(subnet);
  }
  Node to = show_list(placed.backends,
                      [](const Backend& backend) { return show_map(backend_keys(), backend); });
  to.key = "to";
  std::string text;
  std::istringstream lines(emit_yaml({.kind = Node::Kind::map, .children = {to}}));
  for (std::string line; std::getline(lines, line);) text += "\n    " + line;
  return text;
}

/// `route` needs lists, which belong on `leader`: itself, or the route that it is tied to.
std::string explain_missing_lists(const Route& route, const Route& leader) {
  const ClientServers recorded = ClientServers::read();
  const std::string placement =
      recorded.has_clients_of(leader)
          ? fmt::format(
                "To keep the clients in {} where they are, and send all others to the "
                "first backend",
                recorded.path())
          : fmt::format("{} records no client of this route. To send them all to the first backend",
                        recorded.path());
  return fmt::format(
      "has several backends, and a client of protocol {} must never change its server; list each "
      "backend's clients, or set clustered: true if they are one server. {}, replace this "
      "route's to with:{}",
      route.protocol, placement, backends_with_clients(leader, recorded));
}

Origin origin_of_backends(const Route& route) {
  Origin origin = route.backends.front().endpoint.origin;
  origin.key = origin.file.empty() ? "--to" : "to";
  return origin;
}

}  // namespace

Key<Backend> clients_key() {
  return {{.name = "clients", .list = true},
          [](const Node& node, Backend& backend, Problems& problems) {
            backend.clients = read_subnets(node, max_placed_clients, problems);
          },
          [](const Backend& backend) {
            if (!backend.clients) return Node();
            // An empty list says that the backend has no clients yet, so it is shown too.
            Node list = show_subnets(*backend.clients);
            list.kind = Node::Kind::list;
            return list;
          }};
}

void check_placement(const std::vector<Route>& routes, Problems& problems) {
  for (const Route& route : routes) {
    if (!std::ranges::all_of(route.backends, lacks_clients)) {
      problems.attempt(origin_of_backends(route), [&] { check_lists(route); });
    } else if (route.backends.size() > 1 && route.kind->needs_placement(route) &&
               !route.clustered) {
      const auto tied = std::ranges::find(routes, route.same_backend_as, &Route::name);
      const Route& leader = tied != routes.end() ? *tied : route;
      problems.attempt(origin_of_backends(leader),
                       [&] { throw BadValue(explain_missing_lists(route, leader)); });
    }
  }
}

const Backend* backend_for(const Address& client, const Route& route) {
  const Backend* chosen = nullptr;
  unsigned chosen_length = 0;
  for (const Backend& backend : route.backends) {
    if (!backend.clients) continue;
    for (const Subnet& subnet : *backend.clients) {
      if ((chosen != nullptr && subnet.prefix_length <= chosen_length) ||
          !is_within(client, subnet)) {
        continue;
      }
      chosen = &backend;
      chosen_length = subnet.prefix_length;
    }
  }
  return chosen;
}

}  // namespace ibrelay::config
