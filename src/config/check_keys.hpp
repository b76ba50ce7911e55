#pragma once

#include "config/key.hpp"

// The key `check`, of a backend or for all of a route's.
namespace ibrelay::config {

Key<Backend> backend_check_key();
/// It must be read after `to`.
Key<Route> route_check_key();
/// Why the route's backends cannot be checked; empty if they can.
std::string objection_to_checks(const Route& route);

}  // namespace ibrelay::config
