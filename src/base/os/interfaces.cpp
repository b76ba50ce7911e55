#include "base/os/interfaces.hpp"

#include <ifaddrs.h>

#include <bit>

namespace ibrelay::os {

std::vector<InterfaceAddress> interface_addresses() {
  std::vector<InterfaceAddress> addresses;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return addresses;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    InterfaceAddress& added = addresses.emplace_back(InterfaceAddress{Address(entry->ifa_addr)});
    const Address mask(entry->ifa_netmask);
    for (const std::uint8_t byte : mask.host_bytes()) {
      added.prefix_length += static_cast<unsigned>(std::popcount(byte));
    }
  }
  freeifaddrs(list);
  return addresses;
}

}  // namespace ibrelay::os
