#pragma once

#include "config/route_kind.hpp"

namespace ibrelay::kinds::staged {

/// The defaults and keys of one adapter.
config::Preset preset_of(const protocols::Protocol& adapter);
/// Asks the adapter about its limits, and blames the key that its answer names first.
void check_limits(const config::Node& node, const config::Route& route, config::Problems& problems);

}  // namespace ibrelay::kinds::staged
