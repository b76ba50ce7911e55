#pragma once

#include <functional>
#include <map>
#include <utility>

#include "base/os/clock.hpp"

namespace ibrelay::os {

class Timer;

class Timers {
 public:
  explicit Timers(const Clock& clock) : clock_(clock) {}

  [[nodiscard]] TimePoint now() const { return clock_.now(); }
  [[nodiscard]] TimePoint due() const { return pending_.empty() ? never : pending_.begin()->first; }
  /// Runs the timers that are due, up to 256 of them, so that other work gets its turn.
  void fire();

 private:
  friend class Timer;
  using Pending = std::multimap<TimePoint, Timer*>;

  const Clock& clock_;
  Pending pending_;
};

/// A one-shot timer. Setting it again, or destroying it, cancels its pending action.
class Timer {
 public:
  explicit Timer(Timers& timers) : timers_(timers) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  void at(TimePoint when, std::function<void()> action) {
    cancel();
    action_ = std::move(action);
    entry_ = timers_.pending_.emplace(when, this);
    set_ = true;
  }
  void after(Duration delay, std::function<void()> action) {
    at(timers_.now() + delay, std::move(action));
  }
  void cancel() {
    if (std::exchange(set_, false)) timers_.pending_.erase(entry_);
  }
  [[nodiscard]] bool is_set() const { return set_; }

 private:
  friend class Timers;

  Timers& timers_;
  Timers::Pending::iterator entry_;
  bool set_ = false;
  std::function<void()> action_;
};

inline void Timers::fire() {
  constexpr int max_per_turn = 256;
  const TimePoint start = now();
  for (int fired = 0; fired < max_per_turn && due() <= start; ++fired) {
    Timer& timer = *pending_.begin()->second;
    timer.cancel();
    // The action may set the timer again, or destroy it.
    std::exchange(timer.action_, nullptr)();
  }
}

}  // namespace ibrelay::os
