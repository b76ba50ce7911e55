#include "kinds/staged/nfs3.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/shared_keys.hpp"
#include "config/source_rules.hpp"
#include "config/topology.hpp"
#include "kinds/staged/settings.hpp"

namespace ibrelay::kinds::staged {

using config::Node;
using config::Problems;
using config::Route;

config::Keys<Route> nfs3_keys() {
  return {config::kind_field(
              "nfs3", &Settings::nfs3, config::true_or_false(),
              "Whether the route also carries NFSv3's mounts and locks, over TCP and UDP"),
          config::kind_host_field(
              {.name = "callbacks_from",
               .help = "The address from which the relay passes a server's callbacks on to "
                       "clients. With `nfs3`, it is required if `listen` is a wildcard and some "
                       "clients have source addresses of their own",
               .placeholder = "ADDRESS",
               .expected = std::string(config::callbacks_form),
               .default_text = "the `listen` address"},
              &Settings::callbacks_from, config::read_callbacks_from)};
}

void check_nfs3(const Node& node, const Route& route, Problems& problems) {
  const Settings& settings = settings_of(route);
  if (!settings.nfs3) {
    if (settings.callbacks_from) {
      problems.add(settings.callbacks_from->origin, "is for NFSv3's locks; remove it, or set nfs3");
    }
    return;
  }
  const auto has_gid = [](const config::Backend& backend) { return is_gid(backend.endpoint); };
  if (is_gid(route.listen) || std::ranges::any_of(route.backends, has_gid)) {
    problems.add(node.find("nfs3")->origin,
                 "needs IP on both fabrics; give IP addresses, not GIDs");
  }
  if (is_wildcard(route.listen) && node.find("callbacks_from") == nullptr &&
      std::ranges::any_of(route.source_rules, config::is_one_to_one)) {
    report_missing(node,
                   {.name = "callbacks_from",
                    .expected = "the address that clients mount, since they take a lock's grant "
                                "only from that, and listen is a wildcard"},
                   problems);
  }
}

void check_nfs3_listeners(std::span<const Route* const> routes, Problems& problems) {
  std::vector<const config::Endpoint*> earlier;
  for (const Route* route : routes) {
    if (!settings_of(*route).nfs3) continue;
    const config::Endpoint& listen = route->listen;
    for (const config::Endpoint* other : earlier) {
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

}  // namespace ibrelay::kinds::staged
