#pragma once

#include <cstdint>
#include <string>

namespace ibrelay::load {

/// What one end of a connection has counted.
struct Counts {
  /// Data messages whose sends have completed.
  std::uint64_t confirmed = 0;
  // The rest is what this end has checked. The server checks writes, and the client checks reads
  // and atomics.
  std::uint64_t messages = 0;
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  std::uint64_t bytes = 0;

  Counts& operator+=(const Counts& other) {
    confirmed += other.confirmed;
    messages += other.messages;
    writes += other.writes;
    reads += other.reads;
    atomics += other.atomics;
    bytes += other.bytes;
    return *this;
  }
};

/// How a connection has gone so far, as one of its ends sees it.
struct Outcome {
  enum class State : std::uint8_t {
    running,
    /// It ended in order, and everything that the peer sent had arrived.
    complete,
    /// It did not open, or ended early. What had arrived was right.
    broken,
    /// Something was wrong, or nothing arrived for too long.
    failed
  };

  /// The seed of the connection's plan, which both ends know.
  std::uint64_t seed = 0;
  State state = State::running;
  Counts counts;
  /// Why it broke or failed.
  std::string error;
};

}  // namespace ibrelay::load
