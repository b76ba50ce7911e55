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
  /// Whether a work request is being timed. One at a time is enough, and costs least.
  [[nodiscard]] bool is_timing() const { return is_timing_; }

  /// Times the send operation before position `end`. `now` is in microseconds, and must not be
  /// later than its post.
  void start_timing(std::uint32_t end, std::uint64_t now) {
    is_timing_ = true;
    timed_end_ = end;
    posted_at_ = now;
  }

  /// The client has acknowledged every send operation before position `end`.
  void on_acknowledged(std::uint32_t end) {
    if (static_cast<std::int32_t>(end - timed_end_) < 0) return;
    is_timing_ = false;
    expires_ = os::TimePoint(std::chrono::microseconds(posted_at_)) + max_age;
  }

 private:
  os::TimePoint expires_;
  std::uint64_t posted_at_ = 0;
  std::uint32_t timed_end_ = 0;
  bool is_timing_ = false;
};

}  // namespace ibrelay::worker
