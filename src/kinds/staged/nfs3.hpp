#pragma once

#include <span>

#include "config/key.hpp"

// The keys with which an `nfs` route asks for NFSv3's side channels. The `tcp` and `udp` kinds make
// the routes that carry those channels.
namespace ibrelay::kinds::staged {

config::Keys<config::Route> nfs3_keys();
void check_nfs3(const config::Node& node, const config::Route& route, config::Problems& problems);
/// Requires a listen address of its own for each route with `nfs3`. The side channels have fixed
/// ports, so only the address that a client dials can tell two routes apart.
void check_nfs3_listeners(std::span<const config::Route* const> routes, config::Problems& problems);

}  // namespace ibrelay::kinds::staged
