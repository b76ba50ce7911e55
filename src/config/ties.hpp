#pragma once

#include "config/key.hpp"

// The key `same_backend_as`, which ties routes together so that a client reaches the same host on
// all of them.
namespace ibrelay::config {

Key<Route> tie_key();

/// Checks each tie, and marks the routes at both of its ends. It copies what decides the choice of
/// a backend from the named route, so that both routes choose alike.
void tie_routes(std::vector<Route>& routes, Problems& problems);

}  // namespace ibrelay::config
