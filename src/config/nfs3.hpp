#pragma once

#include <span>

#include "config/key.hpp"

// The keys by which an `nfs` route asks for NFSv3's side channels. The `tcp` and `udp` kinds make
// the routes for them.
namespace ibrelay::config {

Key<Route> callbacks_key();
Keys<Route> nfs3_keys();
void check_nfs3(const Node& node, const Route& route, Problems& problems);
/// The side channels have fixed ports, so only the dialled address can tell two routes apart.
void check_nfs3_listeners(std::span<const Route* const> routes, Problems& problems);

}  // namespace ibrelay::config
