#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "ibrelay/address.hpp"
#include "tools/load/histogram.hpp"
#include "tools/load/session.hpp"

namespace ibrelay::load {

/// A Trial::duration that never runs out.
constexpr std::chrono::years until_stopped(100);

/// One measurement, of one size at one address.
struct Trial {
  Address server;
  Plan plan;
  Resources resources;
  std::uint32_t connections = 1;
  /// How long to send, if the plan has no count.
  std::chrono::nanoseconds duration{};
  /// The longest wait for a connection, or for any progress.
  std::chrono::milliseconds timeout{};

  /// The bytes that the client's buffers take.
  [[nodiscard]] std::uint64_t memory() const;
};

struct Measurement {
  /// The time from the start until the server had confirmed the last connection's messages.
  std::chrono::nanoseconds elapsed{};
  /// Data messages that reached the far end, over all connections.
  std::uint64_t to_server = 0;
  std::uint64_t to_client = 0;
  /// Round-trip times. Empty unless the plan is a ping-pong.
  Histogram round_trips;
};

/// Runs the trial on new connections. It gives `on_progress` the share done, from 0 to 1, a few
/// times a second.
Measurement measure(const Trial& trial, const std::function<void(double)>& on_progress);

/// Runs one connection of the trial, with the plan's own seed. It gives `should_stop` the outcome
/// so far a few times a second, and ends the connection in order once that returns true.
Outcome run_connection(const Trial& trial, const std::function<bool(const Outcome&)>& should_stop);

}  // namespace ibrelay::load
