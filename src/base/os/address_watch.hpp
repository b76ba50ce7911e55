#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/os/descriptor.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::os {

/// Hears from the kernel when an IP address is removed from a network interface. It never blocks.
class AddressWatch {
 public:
  struct Removal {
    /// 4 or 16 bytes, in network order.
    std::vector<std::uint8_t> host;
    unsigned interface = 0;
  };
  struct Changes {
    /// Whether this address was removed, or may have been.
    [[nodiscard]] bool include(const Address& address) const;

    std::vector<Removal> removals;
    /// The kernel had no room for some of its messages.
    bool incomplete = false;
  };

  AddressWatch();
  /// Reads rtnetlink messages from `socket`.
  explicit AddressWatch(Descriptor socket) : socket_(std::move(socket)) {}

  /// Takes a bounded number of the messages that wait. The descriptor stays readable if more do.
  [[nodiscard]] Changes read() const;
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  Descriptor socket_;
};

}  // namespace ibrelay::os
