#pragma once

#include <span>

#include "config/config.hpp"
#include "config/problems.hpp"

namespace ibrelay::config {

/// Checks what no single key shows: addresses that cannot serve their purpose, listeners that
/// clash, and routes that lead back to themselves. `own_addresses` are those that a wildcard
/// listener answers on.
void check_topology(const Config& config, std::span<const Address> own_addresses,
                    Problems& problems);

/// Reports a `source` that is no RDMA port's address, or that cannot reach `target`.
void check_source(const Endpoint& source, const Endpoint& target, Problems& problems);
/// Returns text such as "192.0.2.1:7471 on line 3". It adds the file if that is not the file of
/// `seen_from`.
std::string place_of(const Endpoint& endpoint, const Origin& seen_from);

}  // namespace ibrelay::config
