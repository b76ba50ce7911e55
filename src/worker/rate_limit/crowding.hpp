#pragma once

#include <cstdint>
#include <limits>

#include "base/os/clock.hpp"

namespace ibrelay::worker {

/// Finds the price of a message at which a worker keeps up. A worker is full when completions queue
/// for it, which shows as one whole batch after another. How busy it is says little, because it
/// does more for each instruction as batches grow.
class Crowding {
 public:
  /// `client` is any number that tells one client of one route from the others.
  void note_passed(std::uint32_t messages, std::uint64_t client, os::TimePoint now);
  void note_turn(std::uint64_t completions, os::TimePoint now);

  /// In nanoseconds, for a route of weight 1. It falls towards zero while there is room.
  [[nodiscard]] double price() const { return price_; }

 private:
  void adjust(os::TimePoint now);

  double price_ = 0;
  std::uint64_t last_client_ = 0;
  /// Until then, the worker counts as having more than one client.
  os::TimePoint shared_until_ = os::at_once;
  bool was_whole_batch_ = false;
  os::TimePoint last_turn_{};
  /// The least time that a completion has taken. A lower price would hold nobody back.
  double least_price_ = std::numeric_limits<double>::max();

  /// What has happened since the price was last adjusted.
  struct Sample {
    os::TimePoint began{};
    std::uint64_t completions = 0;
    std::uint64_t queued_completions = 0;
    std::uint64_t passed = 0;
  } sample_;
};

}  // namespace ibrelay::worker
