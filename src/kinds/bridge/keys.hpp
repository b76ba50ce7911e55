#pragma once

#include "config/route_kind.hpp"

namespace ibrelay::kinds::bridge {

config::Keys<config::Route> keys();
/// A group says nothing of which fabric it is on, so a bridge must name both its own addresses.
void require_sources(const config::Node& node, const config::Route& route,
                     config::Problems& problems);
/// Rejects two bridges that join the same group on the same fabric, since they would forward each
/// other's traffic in a loop.
void check_groups(std::span<const config::Route* const> routes, config::Problems& problems);

}  // namespace ibrelay::kinds::bridge
