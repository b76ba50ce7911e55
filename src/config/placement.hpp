#pragma once

#include "config/key.hpp"

// A backend's `clients`. With these lists, the configuration alone decides each client's server, so
// every relay with the same configuration chooses the same one.
namespace ibrelay::config {

/// This is as many clients as release 0.1's `client-servers` file can hold.
inline constexpr std::size_t max_placed_clients = 200'000;

Key<Backend> clients_key();
/// Checks each route's lists, and that a route which needs lists has them. Call tie_routes() first.
void check_placement(const std::vector<Route>& routes, Problems& problems);

/// Whether the route's backends list their clients.
inline bool has_placement(const Route& route) {
  return !route.backends.empty() && route.backends.front().clients.has_value();
}
/// The backend with the narrowest subnet that has this client. Null if there is none.
const Backend* backend_for(const Address& client, const Route& route);

}  // namespace ibrelay::config
