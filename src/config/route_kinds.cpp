#include "config/route_kinds.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

const protocols::Protocol unknown_protocol{.name = "unknown", .default_port = 1};

/// A route with each protocol's defaults.
std::vector<Route> route_of_each_protocol() {
  std::vector<Route> routes(1);
  for (const protocols::Protocol* protocol : protocols::all()) {
    routes.push_back({.adapter = protocol, .staging = protocol->defaults});
  }
  routes.push_back({.window = 256, .datagrams = true});
  return routes;
}

std::vector<std::string_view> protocols_where(const std::function<bool(const Route&)>& holds) {
  std::vector<std::string_view> names;
  for (const Route& route : route_of_each_protocol()) {
    if (holds(route)) names.push_back(route.protocol_name());
  }
  return names;
}

Key<Route> only_if_multicast_is(bool wanted, const std::string& objection, Key<Route> key) {
  key.objection = [=](const Route& route) {
    return route.listen.host.empty() || is_multicast(route.listen) == wanted ? "" : objection;
  };
  return key;
}

}  // namespace

Key<Route> protocol_key() {
  const auto syntax = word_among(protocols_where([](const Route& /*route*/) { return true; }));
  return {describe_key("protocol", syntax, "What the route carries"),
          [syntax, usual = route_of_each_protocol()](const Node& node, Route& route,
                                                     Problems& /*problems*/) {
            route.adapter = &unknown_protocol;
            const Route& chosen = usual[read_value(node, syntax)];
            route.adapter = chosen.adapter;
            route.staging = chosen.staging;
            route.window = chosen.window;
            route.datagrams = chosen.datagrams;
          },
          [](const Route& route) { return Node::scalar(std::string(route.protocol_name())); }};
}

bool has_unknown_protocol(const Route& route) { return route.adapter == &unknown_protocol; }

Key<Route> only_for(const std::function<bool(const Route&)>& uses, Key<Route> key) {
  key.objection = [uses, users = protocols_where(uses),
                   other = key.objection](const Route& route) -> std::string {
    if (has_unknown_protocol(route)) return {};
    if (uses(route)) return other ? other(route) : "";
    return fmt::format("means nothing for protocol {}; remove it{}", route.protocol_name(),
                       users.empty() ? "" : ", or use protocol " + one_of(users));
  };
  return key;
}

Key<Route> unicast_only(Key<Route> key) {
  return only_if_multicast_is(false, "means nothing for a bridge of multicast groups; remove it",
                              std::move(key));
}

Key<Route> multicast_only(Key<Route> key) {
  return only_if_multicast_is(
      true, "is only for a bridge, whose listen and to are multicast groups; remove it",
      std::move(key));
}

void check_staging(const Node& node, const Route& route, Problems& problems) {
  if (route.adapter == nullptr || route.adapter->check == nullptr) return;
  const std::string complaint = route.adapter->check(route.staging);
  if (complaint.empty()) return;
  const Node& culprit = *std::ranges::min_element(node.children, {}, [&](const Node& child) {
    if (child.key == "protocol") return complaint.size();
    // A short key such as "to" could match a mere word.
    return child.key.find('_') != std::string::npos ? complaint.find(child.key) : std::string::npos;
  });
  problems.add(culprit.origin, complaint);
}

}  // namespace ibrelay::config
