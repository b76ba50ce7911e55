#pragma once

#include "config/key.hpp"

// The key `check`, which may be given for one backend or for all the backends of a route.
namespace ibrelay::config {

Key<Backend> backend_check_key();
/// This key must be read after `to`, because it sets the default for each backend.
Key<Route> route_check_key();
/// Why the route's backends cannot be checked; empty if they can.
std::string why_not_checkable(const Route& route);

}  // namespace ibrelay::config
