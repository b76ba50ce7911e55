#pragma once

#include <algorithm>

#include "base/os/token_bucket.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::control {

/// Enforces max_connect_rate, so that no one client can use it all while others want some.
class ConnectRate {
 public:
  bool take(const Address& client, std::uint32_t per_second, os::TimePoint now) {
    const bool is_busiest = client == busiest_;
    if (is_busiest && now < yields_until_ && !take_from_half(per_second, now)) return false;
    if (!all_.take(now, per_second, per_second)) {
      if (!is_busiest) yields_until_ = now + yield_time;
      return false;
    }
    count(client, per_second);
    // As long as other clients connect, the busiest one stays at half the rate.
    if (!is_busiest && now < yields_until_) yields_until_ = now + yield_time;
    return true;
  }

 private:
  /// Longer than the 10 s for which a refused NVMe host waits before it tries again.
  static constexpr std::chrono::seconds yield_time{15};

  bool take_from_half(std::uint32_t per_second, os::TimePoint now) {
    if (now < busiest_due_) return false;
    busiest_due_ = now + 2 * os::Duration(std::chrono::seconds(1)) / per_second;
    return true;
  }

  /// A majority vote (Boyer and Moore) over the last few seconds of admitted clients.
  void count(const Address& client, std::uint32_t per_second) {
    if (lead_ == 0) busiest_ = client;
    lead_ = client == busiest_ ? std::min(lead_ + 1, 4 * per_second) : lead_ - 1;
  }

  os::TokenBucket all_;
  Address busiest_;
  std::uint32_t lead_ = 0;
  /// Until this time the busiest client gets half the rate, because another was refused.
  os::TimePoint yields_until_ = os::at_once;
  os::TimePoint busiest_due_ = os::at_once;
};

}  // namespace ibrelay::control
