#pragma once

#include "config/route_kind.hpp"

namespace ibrelay::kinds::tunnel {

config::Keys<config::Route> keys();
/// A tunnel acts on remote memory for others, so it needs `allow` and `key_file`.
void check_required_keys(const config::Node& node, const config::Route& route,
                         config::Problems& problems);
/// Hosts learn from `allow` which peers are remote, so each subnet must belong to one fabric.
void check_fabrics(const config::Route& route, config::Problems& problems);

}  // namespace ibrelay::kinds::tunnel
