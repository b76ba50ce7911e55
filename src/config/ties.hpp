#pragma once

#include "config/key.hpp"

// `same_backend_as`: routes on which a client must reach one and the same host.
namespace ibrelay::config {

Key<Route> tie_key();

/// Checks each tie, marks the routes at both of its ends, and has their backends ranked alike.
void tie_routes(std::vector<Route>& routes, Problems& problems);

}  // namespace ibrelay::config
