#pragma once

#include <chrono>
#include <cstdint>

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

class SteadyClock final : public Clock {
 public:
  [[nodiscard]] TimePoint now() const override { return std::chrono::steady_clock::now(); }
};

inline std::uint64_t in_microseconds(TimePoint time) {
  return static_cast<std::uint64_t>(time.time_since_epoch() / std::chrono::microseconds(1));
}

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace ibrelay::os
