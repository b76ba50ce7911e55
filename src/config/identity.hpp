#pragma once

#include <span>

#include "config/key.hpp"

// A server behind the relay sees the relay's addresses, and gives rights to those. These checks
// keep a client from gaining rights that nobody meant it to have. `node` is the route's map.
namespace ibrelay::config {

void check_has_allow(const Node& node, const Route& route, Problems& problems);
/// Every allowed client must have a source that the user chose.
void check_has_source(const Node& node, const Route& route, Problems& problems);
/// One server must know a client by one address, whichever of these routes it takes.
void check_one_identity_each(std::span<const Route* const> routes, Problems& problems);

/// Whether no other client of the route has this one's source address.
bool has_own_source(const Route& route, const Address& client);
/// Whether that holds for every allowed client.
bool maps_clients_one_to_one(const Route& route);

bool is_allowed(const Address& client, const Route& route);

}  // namespace ibrelay::config
