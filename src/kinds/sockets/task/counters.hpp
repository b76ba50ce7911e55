#pragma once

#include "worker/common/counters.hpp"
#include "worker/common/side.hpp"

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
};

}  // namespace ibrelay::kinds::sockets
