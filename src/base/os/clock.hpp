#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace ibrelay::os {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::steady_clock::time_point;

inline constexpr TimePoint at_once = TimePoint::min();
inline constexpr TimePoint never = TimePoint::max();

class Clock {
 public:
  virtual ~Clock() = default;
  [[nodiscard]] virtual TimePoint now() const = 0;
};

/// Unlike std::chrono::steady_clock, this clock counts the time for which the machine is suspended,
/// because the peers' timeouts keep running.
class SteadyClock final : public Clock {
 public:
  [[nodiscard]] TimePoint now() const override {
    timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return TimePoint(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
  }
};

inline std::uint64_t in_microseconds(TimePoint time) {
  return static_cast<std::uint64_t>(time.time_since_epoch() / std::chrono::microseconds(1));
}

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace ibrelay::os
