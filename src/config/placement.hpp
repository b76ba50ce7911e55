#pragma once

#include "config/key.hpp"

// A backend's `clients`. They make a client's server follow from the configuration alone, so that
// every relay with that configuration chooses alike.
namespace ibrelay::config {

/// As many as a `client-servers` file can hold.
inline constexpr std::size_t max_placed_clients = 200'000;

Key<Backend> clients_key();
/// Checks each route's lists, and that a route which needs them has them. Routes are tied by now.
void check_placement(const std::vector<Route>& routes, Problems& problems);

/// Whether the route's backends list their clients.
inline bool has_placement(const Route& route) {
  return !route.backends.empty() && route.backends.front().clients.has_value();
}
/// The backend with the narrowest subnet that has this client. Null if there is none.
const Backend* backend_for(const Address& client, const Route& route);

}  // namespace ibrelay::config
