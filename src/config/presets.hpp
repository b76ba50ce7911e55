#pragma once

#include "config/route_kind.hpp"

// Joins the presets of every kind of route into one table of keys.
namespace ibrelay::config {

/// This key gives the route its kind and its defaults, so it must be read before the keys that
/// depend on them. An unknown protocol leaves the route with no kind. Its other keys are then
/// skipped, so that one mistake causes only one message.
Key<Route> protocol_key();
/// Changes the route's kind if another kind claims its listen address, as a bridge claims a
/// multicast group.
void choose_kind_by_listen(Route& route);

/// Returns one key for each name that any preset has. Each is rejected on a route whose preset
/// lacks it.
Keys<Route> preset_keys();

}  // namespace ibrelay::config
