#pragma once

#include "control/status/status.hpp"
#include "worker/common/counters.hpp"

namespace ibrelay::kinds::sockets {

/// What arrives on one socket. A message is a datagram, or what one read of a TCP socket gave.
struct Counters {
  worker::Counter received;
  worker::Counter bytes;
  /// Messages that the other socket has taken whole.
  worker::Counter passed_on;
  /// Messages that had to wait for room in the other socket.
  worker::Counter held_up;

  void count_arrival(std::size_t size) {
    received.add(1);
    bytes.add(size);
  }
  [[nodiscard]] control::Counts read() const {
    const std::uint64_t confirmed = passed_on.get();
    return {.received = std::max(received.get(), confirmed),
            .bytes = bytes.get(),
            .confirmed = confirmed,
            .window_full = held_up.get()};
  }
};

}  // namespace ibrelay::kinds::sockets
