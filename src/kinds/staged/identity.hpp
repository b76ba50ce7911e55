#pragma once

#include <span>

#include "config/key.hpp"

// An NFS server behind the relay sees the relay's source addresses, and grants its exports to
// those. These checks keep a client from gaining rights that nobody meant it to have.
namespace ibrelay::kinds::staged {

/// Requires that every allowed client has a source address that the user chose. `node` is the
/// route's map.
void check_has_source(const config::Node& node, const config::Route& route,
                      config::Problems& problems);
/// Requires that a server sees each client as one address, whichever of these routes it takes.
void check_one_identity_each(std::span<const config::Route* const> routes,
                             config::Problems& problems);

}  // namespace ibrelay::kinds::staged
