#pragma once

#include <span>

#include "config/config.hpp"
#include "config/problems.hpp"

namespace ibrelay::config {

/// Checks what no single key shows: addresses that cannot serve their purpose, listeners that
/// clash, and routes that lead back to themselves. `own_addresses` are those that a wildcard
/// listener answers on. An endpoint with no host has been reported already, and is skipped.
void check_topology(const Config& config, std::span<const Address> own_addresses,
                    Problems& problems);

}  // namespace ibrelay::config
