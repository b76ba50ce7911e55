#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols {

/// Returns the relay's address at which this client can reach the backend `target`, or nothing if
/// no route leads there. It prefers the host address that the client has already dialled.
std::optional<Address> relay_address_for(const Address& target, const AdapterContext& context);

}  // namespace ibrelay::protocols
