#pragma once

#include <functional>

#include "config/key.hpp"

// A route's protocol, and whether it bridges multicast groups, decide which keys it takes.
namespace ibrelay::config {

/// Also sets the protocol's defaults, so it comes before the keys that change them.
Key<Route> protocol_key();
/// Such a route takes every key, so that one mistake makes one message.
bool has_unknown_protocol(const Route& route);

/// Restricts a key to the protocols for which `uses` holds.
Key<Route> only_for(const std::function<bool(const Route&)>& uses, Key<Route> key);
Key<Route> unicast_only(Key<Route> key);
Key<Route> multicast_only(Key<Route> key);

/// Asks the adapter about its settings, and blames the key that its answer names first.
void check_staging(const Node& node, const Route& route, Problems& problems);

}  // namespace ibrelay::config
