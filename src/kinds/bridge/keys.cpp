#include "kinds/bridge/keys.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/shared_keys.hpp"
#include "config/topology.hpp"
#include "kinds/bridge/settings.hpp"

namespace ibrelay::kinds::bridge {

using config::Endpoint;
using config::Node;
using config::Problems;
using config::Route;

config::Keys<Route> keys() {
  const config::Keys<Route> own{
      config::window_key(),
      config::kind_host_field({.name = "listen_source",
                               .help = "The address from which a bridge joins the multicast group "
                                       "of `listen`. It joins the group of `to` from `source`",
                               .placeholder = "ADDRESS",
                               .expected = "an address of this machine with no port",
                               .default_text = "required"},
                              &Settings::listen_source, config::read_source_address),
      config::kind_field(
          "both_ways", &Settings::both_ways, config::true_or_false(),
          "Whether a bridge also repeats the group of `to` on the group of `listen`")};
  return config::joined({own, config::capture_keys<Settings>()});
}

void require_sources(const Node& node, const Route& route, Problems& problems) {
  const auto require = [&](bool present, const char* key, std::string_view side) {
    if (present) return;
    problems.add({node.origin.file, node.origin.line, key_or_flag(node, key)},
                 fmt::format("missing; give this machine's address on the fabric of {}", side));
  };
  require(settings_of(route).listen_source.has_value(), "listen_source", "listen");
  if (route.backends.empty()) return;
  require(route.backends.front().source.has_value(), "source", "to");
  if (route.backends.size() > 1) {
    problems.add(route.backends[1].endpoint.origin, "a bridge leads to one group; remove the rest");
  }
}

void check_groups(std::span<const Route* const> routes, Problems& problems) {
  std::vector<std::pair<const Endpoint*, const Endpoint*>> joined;
  for (const Route* route : routes) {
    const std::optional<Endpoint>& listen_source = settings_of(*route).listen_source;
    if (listen_source) check_source(*listen_source, route->listen, problems);
    if (!listen_source || route->backends.empty()) continue;
    const config::Backend& far = route->backends.front();
    if (!far.source) continue;
    if (same_host(*listen_source, *far.source)) {
      problems.add(far.source->origin,
                   "is the same as listen_source; give this machine's address on the other fabric");
      continue;
    }
    for (const auto& side :
         {std::pair{&route->listen, &*listen_source}, std::pair{&far.endpoint, &*far.source}}) {
      const auto clash = std::ranges::find_if(joined, [&](const auto& other) {
        return same_host(*side.first, *other.first) && same_host(*side.second, *other.second);
      });
      if (clash != joined.end()) {
        problems.add(side.first->origin,
                     fmt::format("clashes with {}, which is also joined from {}; keep one bridge, "
                                 "with both_ways if needed",
                                 place_of(*clash->first, side.first->origin), side.second->host));
      }
      joined.push_back(side);
    }
  }
}

}  // namespace ibrelay::kinds::bridge
