#pragma once

#include "config/route_kind.hpp"

// Joins the presets of every kind of route into one table of keys.
namespace ibrelay::config {

/// Gives the route its kind and defaults, so it comes first in the table. An unknown protocol
/// leaves it with no kind: its other keys are then skipped, so that one mistake makes one message.
Key<Route> protocol_key();
/// Moves a route to the kind that claims its listen address, if there is one.
void settle_kind(Route& route);

/// One key for each name that any preset has. It is refused for a route whose preset lacks it.
Keys<Route> preset_keys();

}  // namespace ibrelay::config
