#pragma once

#include "config/route_kind.hpp"

namespace ibrelay::kinds::bridge {

config::Keys<config::Route> keys();
/// A group says nothing of which fabric it is on, so a bridge must name both its own addresses.
void require_sources(const config::Node& node, const config::Route& route,
                     config::Problems& problems);
/// Two bridges that met in one group on one fabric would pass each other's traffic round.
void check_groups(std::span<const config::Route* const> routes, config::Problems& problems);

}  // namespace ibrelay::kinds::bridge
