#pragma once

#include <algorithm>
#include <cstdint>

#include "os/clock.hpp"

namespace ibrelay::control {

/// Allows a steady rate, and a burst after a pause. It keeps the time at which it will be full.
class TokenBucket {
 public:
  bool take(os::TimePoint now, std::uint32_t per_second, std::uint32_t burst) {
    const os::Duration cost = os::Duration(std::chrono::seconds(1)) / per_second;
    const os::TimePoint full_at = std::max(full_at_, now) + cost;
    if (full_at - now > cost * burst) return false;
    full_at_ = full_at;
    return true;
  }

 private:
  os::TimePoint full_at_ = os::at_once;
};

}  // namespace ibrelay::control
