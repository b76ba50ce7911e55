#include "config/nfs3.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/source_rules.hpp"
#include "config/topology.hpp"

namespace ibrelay::config {

Key<Route> callbacks_key() {
  return {{.name = "callbacks_from",
           .help = "Pass a server's calls to a client's source address on to it, from this address",
           .placeholder = "ADDRESS"},
          [](const Node& node, Route& route, Problems& /*problems*/) {
            Endpoint own = parse_host(text_of(node, "the address that clients dial"));
            if (!own.address || is_wildcard(own)) {
              throw BadValue("is not one numeric address; give the one that clients dial");
            }
            own.origin = node.origin;
            route.callbacks_from = std::move(own);
          },
          [](const Route& route) {
            return route.callbacks_from ? Node::scalar(route.callbacks_from->host) : Node();
          }};
}

Keys<Route> nfs3_keys() {
  return {field<Route>("nfs3", &Route::nfs3, true_or_false(),
                       "Also carry NFSv3's mounts and locks, over TCP and UDP"),
          callbacks_key()};
}

void check_nfs3(const Node& node, const Route& route, Problems& problems) {
  if (!route.nfs3) {
    if (route.callbacks_from) {
      problems.add(route.callbacks_from->origin, "is for NFSv3's locks; remove it, or set nfs3");
    }
    return;
  }
  const auto has_gid = [](const Backend& backend) { return is_gid(backend.endpoint); };
  if (is_gid(route.listen) || std::ranges::any_of(route.backends, has_gid)) {
    problems.add(node.find("nfs3")->origin,
                 "needs IP on both fabrics; give IP addresses, not GIDs");
  }
  if (is_wildcard(route.listen) && node.find("callbacks_from") == nullptr &&
      std::ranges::any_of(route.source_rules, is_one_to_one)) {
    report_missing(node,
                   {.name = "callbacks_from",
                    .expected = "the address that clients mount, since they take a lock's grant "
                                "only from that, and listen is a wildcard"},
                   problems);
  }
}

void check_nfs3_listeners(std::span<const Route* const> routes, Problems& problems) {
  std::vector<const Endpoint*> earlier;
  for (const Route* route : routes) {
    if (!route->nfs3) continue;
    const Endpoint& listen = route->listen;
    for (const Endpoint* other : earlier) {
      if (!is_wildcard(listen) && !is_wildcard(*other) && !same_host(listen, *other)) continue;
      problems.add(listen.origin,
                   fmt::format("shares its address with {}, and both routes have nfs3; give each "
                               "an address of its own",
                               place_of(*other, listen.origin)));
      break;
    }
    earlier.push_back(&listen);
  }
}

}  // namespace ibrelay::config
