#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/os/check.hpp"

namespace ibrelay::worker {

/// A count that one worker writes and any thread reads, so it needs no locked instruction.
class Counter {
 public:
  void set(std::uint64_t value) noexcept { value_.store(value, std::memory_order_relaxed); }
  void add(std::uint64_t amount) noexcept {
#if defined(__x86_64__)
    // An aligned add to memory is as safe for readers as a load and a store, but compilers never
    // make one of those two for an atomic.
    asm("addq %1, %0" : "+m"(value_) : "er"(amount) : "cc");
#else
    set(get() + amount);
#endif
  }
  [[nodiscard]] std::uint64_t get() const noexcept {
    return value_.load(std::memory_order_relaxed);
  }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

/// The messages that arrive on one leg. The fields that every message touches come last.
struct Traffic {
  Counter fewest_credits;
  /// How often the sender was left with no credit.
  Counter window_full;

  Counter received;
  Counter bytes;
  /// Messages posted on the other leg, and of those, the ones that its peer acknowledged.
  Counter sent;
  Counter confirmed;
  /// Receives ever posted. Those not yet used are the sender's credits.
  Counter granted;
  /// count_arrivals() takes its slow path below this many credits, which means a new minimum or
  /// none.
  std::uint32_t notable_below = UINT32_MAX;

  [[nodiscard]] std::uint64_t credits() const noexcept { return granted.get() - received.get(); }

  /// Returns whether the sender has been left with no credit.
  bool count_arrivals(std::uint64_t messages, std::uint64_t their_bytes) noexcept {
    const std::uint64_t total = received.get() + messages;
    IBRELAY_CHECK(total <= granted.get());
    received.set(total);
    bytes.add(their_bytes);
    const auto left = static_cast<std::uint32_t>(granted.get() - total);
    if (left >= notable_below) [[likely]]
      return false;
    fewest_credits.set(left);
    notable_below = std::max(left, 1U);
    if (left == 0) window_full.add(1);
    return left == 0;
  }
};

struct StagingCounters {
  Counter pulled_bytes;
  Counter pushed_bytes;
  /// Requests that had to wait for staging memory.
  Counter waits;
  Counter bytes_in_use;
};

struct ThrottleCounters {
  /// How often credit or a command was held back for a limit or a share.
  Counter waits;
  /// Credits and commands that passed beyond their share, because they had waited too long.
  Counter overdue;
};

struct WorkerCounters {
  Counter completions;
  /// Chains of sends, each of which rings a doorbell.
  Counter send_posts;
  Counter receive_posts;
  Counter sleeps;
};

}  // namespace ibrelay::worker
