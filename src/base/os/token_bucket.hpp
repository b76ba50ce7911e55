#pragma once

#include <algorithm>
#include <cstdint>

#include "base/os/clock.hpp"

namespace ibrelay::os {

/// Allows a steady rate, and a burst after a pause. Its only state is when it will be full.
class TokenBucket {
 public:
  bool take(TimePoint now, std::uint32_t per_second, std::uint32_t burst) {
    const Duration cost = Duration(std::chrono::seconds(1)) / per_second;
    const TimePoint full_at = std::max(full_at_, now) + cost;
    if (full_at - now > cost * burst) return false;
    full_at_ = full_at;
    return true;
  }

 private:
  TimePoint full_at_ = at_once;
};

}  // namespace ibrelay::os
