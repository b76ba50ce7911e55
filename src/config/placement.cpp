#include "config/placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "config/addresses.hpp"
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

Origin origin_of_backends(const Route& route) {
  Origin origin = route.backends.front().endpoint.origin;
  origin.key = origin.file.empty() ? "--to" : "to";
  return origin;
}

}  // namespace

Key<Backend> clients_key() {
  return {{.name = "clients",
           .help = "The clients that this backend alone serves. Either every backend of a route "
                   "lists them, or none does",
           .expected = fmt::format("a list of up to {} subnets or addresses", max_placed_clients),
           .list = true},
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
    } else if (route.backends.size() > 1 && !route.clustered) {
      const auto tied = std::ranges::find(routes, route.same_backend_as, &Route::name);
      const Route& leader = tied != routes.end() ? *tied : route;
      problems.attempt(origin_of_backends(leader),
                       [&] { route.kind->check_without_placement(route, leader); });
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
