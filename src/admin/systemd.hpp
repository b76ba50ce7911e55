#pragma once

#include <string_view>

#include "base/os/clock.hpp"

namespace ibrelay::admin {

/// sd_notify(3), without the library. It does nothing unless $NOTIFY_SOCKET is set.
void notify_systemd(std::string_view state);

/// Tells systemd how the start and the stop are going.
class Progress {
 public:
  /// A standby may wait days for its floating address. Its start counts as done after this long,
  /// so that systemd neither kills it nor holds up the boot.
  static constexpr std::chrono::seconds longest_start{3};

  explicit Progress(os::TimePoint started) : give_up_at_(started + longest_start) {}

  /// Call it after every turn. Returns when it must be called again.
  os::TimePoint report(bool running, bool stopping, os::TimePoint now);

 private:
  os::TimePoint give_up_at_;
  std::string_view reported_;
};

}  // namespace ibrelay::admin
