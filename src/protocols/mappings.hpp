#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols {

/// Where this client should dial to reach `target`: by choice, at the address it has just used.
std::optional<Address> route_to(const Address& target, const Surroundings& surroundings);

}  // namespace ibrelay::protocols
