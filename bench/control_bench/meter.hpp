#pragma once

#include <fmt/core.h>

#include <atomic>
#include <ctime>
#include <functional>

#include "base/os/loop.hpp"

namespace ibrelay::bench {

inline double cpu_microseconds(clockid_t clock = CLOCK_THREAD_CPUTIME_ID) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

/// Adds up the CPU time of the relay's work. growth.sh has callgrind count the instructions in
/// run(), and print them at each report(), so those two must not be inlined.
class Meter {
 public:
  /// Returns the microseconds that `work` took. Any thread may call it.
  [[gnu::noinline]] double run(const std::function<void()>& work) {
    const double start = cpu_microseconds();
    work();
    const double taken = cpu_microseconds() - start;
    total_ += taken;
    return taken;
  }
  /// Runs work that keeps the control thread or the connection manager from anything else.
  void run_turn(const std::function<void()>& work) { longest_ = std::max(longest_, run(work)); }

  /// Prints the name, the count, and the microseconds since the last report: in all, and in the
  /// longest turn.
  [[gnu::noinline]] void report(std::string_view name, std::size_t count) {
    fmt::print("{} {} {:.0f} {:.0f}\n", name, count, total_.exchange(0),
               std::exchange(longest_, 0));
  }

 private:
  std::atomic<double> total_ = 0;
  double longest_ = 0;
};

class MeteredLoop final : public os::Loop {
 public:
  MeteredLoop(os::Loop& loop, Meter& meter) : loop_(loop), meter_(meter) {}

  os::TimePoint turn(const os::Clock& clock) override {
    os::TimePoint due;
    meter_.run_turn([&] { due = loop_.turn(clock); });
    return due;
  }
  [[nodiscard]] int wake_fd() const override { return loop_.wake_fd(); }

 private:
  os::Loop& loop_;
  Meter& meter_;
};

}  // namespace ibrelay::bench
