#pragma once

#include <sched.h>

#include <atomic>

namespace ibrelay::host {

/// A lock that costs three instructions when it is free. A waiter yields, as the holder may be the
/// library's thread on the same CPU.
class SpinLock {
 public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
        sched_yield();
      }
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace ibrelay::host
