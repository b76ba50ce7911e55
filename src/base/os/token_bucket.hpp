#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/os/clock.hpp"

namespace ibrelay::os {

/// A token bucket, whose one word of state is the time at which it next has a token. Callers give
/// the rate as the time that their tokens take to accrue, so one bucket can count bytes as well as
/// events. Any thread may use it.
class TokenBucket {
 public:
  /// Takes tokens that accrue in `cost`, going into debt if it must, and returns when the caller
  /// may proceed. The bucket holds no more than accrues in `burst`.
  TimePoint take(TimePoint now, Duration cost, Duration burst) {
    TimePoint before = next_token();
    while (!next_token_.compare_exchange_weak(before, std::max(before, now - burst) + cost,
                                              std::memory_order_relaxed)) {
    }
    return std::max(before, now - burst);
  }

  /// Takes one token if there is one, from a bucket that holds `capacity`.
  bool try_take(TimePoint now, std::uint32_t per_second, std::uint32_t capacity) {
    if (next_token() > now) return false;
    const Duration cost = Duration(std::chrono::seconds(1)) / per_second;
    take(now, cost, cost * (capacity - 1));
    return true;
  }

  [[nodiscard]] TimePoint next_token() const { return next_token_.load(std::memory_order_relaxed); }

 private:
  std::atomic<TimePoint> next_token_ = at_once;
};

}  // namespace ibrelay::os
