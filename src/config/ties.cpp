#include "config/ties.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <map>
#include "config/addresses.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

/// The route's one backend on this host. Throws BadValue if it has none, or several.
const Backend& backend_on(const Endpoint& host, const Route& route) {
  const auto is_there = [&](const Backend& each) { return same_host(each.endpoint, host); };
  const auto count = std::ranges::count_if(route.backends, is_there);
  if (count != 1) {
    throw BadValue(fmt::format(
        "route {} has {} backend on {}; give tied routes the same hosts, each once and spelt alike",
        quote(route.name), count == 0 ? "no" : "more than one", host.host));
  }
  return *std::ranges::find_if(route.backends, is_there);
}

void tie_to_leader(Route& route, Route* leader) {
  if (leader == nullptr || leader == &route) {
    throw BadValue(fmt::format("no other route is named {}; give another route's name",
                               quote(route.same_backend_as)));
  }
  if (!leader->same_backend_as.empty()) {
    throw BadValue(fmt::format("route {} has this key too; have them all name one that does not",
                               quote(leader->name)));
  }
  for (const Backend& backend : leader->backends) backend_on(backend.endpoint, route);
  for (Backend& backend : route.backends) {
    const Backend& counterpart = backend_on(backend.endpoint, *leader);
    if (!backend.subsystems.empty() || !counterpart.subsystems.empty()) {
      throw BadValue(
          "a route that chooses backends by subsystems cannot be tied; remove one of the two");
    }
    if (counterpart.backup != backend.backup) {
      throw BadValue(fmt::format("{} is a backup on only one of the routes; make it so on both",
                                 backend.endpoint.host));
    }
    if (backend.weight != 1 && backend.weight != counterpart.weight) {
      throw BadValue(fmt::format("{} has another weight on route {}; give it only there",
                                 backend.endpoint.host, quote(leader->name)));
    }
    if (backend.clients && backend.clients != counterpart.clients) {
      throw BadValue(fmt::format("{} has other clients on route {}; list them only there",
                                 backend.endpoint.host, quote(leader->name)));
    }
    backend.clients = counterpart.clients;
    backend.ranked_as = counterpart.name;
    backend.weight = counterpart.weight;
  }
  route.clustered = leader->clustered;
  route.is_tied = leader->is_tied = true;
}

}  // namespace

Key<Route> tie_key() {
  return {{.name = "same_backend_as",
           .help = "Ties this route to another, so that each client reaches the same host on both",
           .placeholder = "ROUTE",
           .expected = "the name of another route"},
          [](const Node& node, Route& route, Problems& /*problems*/) {
            route.same_backend_as = text_of(node, "the name of another route");
            route.tie_origin = node.origin;
          },
          [](const Route& route) {
            return route.same_backend_as.empty() ? Node() : Node::scalar(route.same_backend_as);
          }};
}

void tie_routes(std::vector<Route>& routes, Problems& problems) {
  std::map<std::string_view, Route*> by_name;
  for (Route& route : routes) by_name.emplace(route.name, &route);
  for (Route& route : routes) {
    if (route.same_backend_as.empty()) continue;
    problems.attempt(route.tie_origin,
                     [&] { tie_to_leader(route, by_name[route.same_backend_as]); });
  }
}

}  // namespace ibrelay::config
