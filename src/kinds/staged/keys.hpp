#pragma once

#include "config/route_kind.hpp"

namespace ibrelay::kinds::staged {

/// The defaults and keys of one adapter.
config::Preset preset_of(const protocols::Protocol& adapter);
config::Key<config::Backend> subsystems_key();
/// Has the adapter check its limits, and reports an error at the first key that the error names.
void check_limits(const config::Node& node, const config::Route& route, config::Problems& problems);

}  // namespace ibrelay::kinds::staged
