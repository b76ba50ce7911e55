#pragma once

#include <vector>

#include "ibrelay/address.hpp"

namespace ibrelay::os {

struct InterfaceAddress {
  Address address;
  unsigned prefix_length = 0;
};

/// The IP addresses of this machine's network interfaces, in the kernel's order.
std::vector<InterfaceAddress> interface_addresses();

}  // namespace ibrelay::os
