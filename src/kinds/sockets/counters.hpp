#pragma once

#include "control/status/status.hpp"
#include "worker/common/counters.hpp"

namespace ibrelay::kinds::sockets {

/// Counts what arrives on one socket. A message is a datagram, or the bytes of one read from a TCP
/// socket.
struct Counters {
  worker::Counter received;
  worker::Counter bytes;
  /// Messages that have been written in full to the other socket.
  worker::Counter forwarded;
  /// Messages that had to wait for room in the other socket.
  worker::Counter blocked;

  void count_arrival(std::size_t size) {
    received.add(1);
    bytes.add(size);
  }
  [[nodiscard]] control::Counts read() const {
    const std::uint64_t confirmed = forwarded.get();
    return {.received = std::max(received.get(), confirmed),
            .bytes = bytes.get(),
            .confirmed = confirmed,
            .window_full = blocked.get()};
  }
};

}  // namespace ibrelay::kinds::sockets
