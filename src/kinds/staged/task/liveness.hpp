#pragma once

#include <cstdint>
#include "base/os/clock.hpp"

namespace ibrelay::worker {

/// When the client's QP was last known to be alive. A host fails its QP before it repeats a request
/// on another path, so a request that is forwarded much later could overwrite a newer one.
///
/// The evidence is the time at which an acknowledged work request was posted. The time at which its
/// completion was polled proves nothing, since the relay may have been frozen in between.
class Liveness {
 public:
  static constexpr os::Duration max_age = std::chrono::seconds(1);

  [[nodiscard]] bool is_recent(os::TimePoint now) const { return now < expires_; }

  /// The send operation before position `end` is about to be posted. `now` is in microseconds, and
  /// must not be later than its post.
  void on_post(std::uint32_t end, std::uint64_t now) {
    if (now < next_timing_at_) [[likely]]
      return;
    timed_end_ = end;
    posted_at_ = now;
    next_timing_at_ = UINT64_MAX;
  }

  /// The client has acknowledged every send operation before position `end`.
  void on_acknowledged(std::uint32_t end) {
    if (next_timing_at_ != UINT64_MAX || static_cast<std::int32_t>(end - timed_end_) < 0) return;
    next_timing_at_ = posted_at_ + timing_interval;
    expires_ = os::TimePoint(std::chrono::microseconds(posted_at_)) + max_age;
  }

 private:
  /// One request at a time is timed, and only one in this many microseconds.
  static constexpr std::uint64_t timing_interval = 50'000;

  os::TimePoint expires_;
  /// This is UINT64_MAX while a request is being timed.
  std::uint64_t next_timing_at_ = 0;
  std::uint64_t posted_at_ = 0;
  std::uint32_t timed_end_ = 0;
};

}  // namespace ibrelay::worker
