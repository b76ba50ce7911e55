#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/os/descriptor.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::os {

/// Reports, through rtnetlink, the IP addresses that are removed from network interfaces. It never
/// blocks.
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
    /// The socket's buffer overflowed, so some removals may be missing.
    bool incomplete = false;
    /// Some address was added or removed.
    bool any = false;
  };

  AddressWatch();
  /// Reads rtnetlink messages from `socket`.
  explicit AddressWatch(Descriptor socket) : socket_(std::move(socket)) {}

  /// Reads a bounded number of the waiting messages. The descriptor stays readable if more remain.
  [[nodiscard]] Changes read() const;
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  Descriptor socket_;
};

}  // namespace ibrelay::os
