#pragma once

#include <string_view>

#include "base/os/clock.hpp"

namespace ibrelay::admin {

/// sd_notify(3), without the library. It does nothing unless $NOTIFY_SOCKET is set.
void notify_systemd(std::string_view state);

/// Tells systemd when the relay has started and when it is stopping.
class SystemdNotifier {
 public:
  /// A standby may wait days for its floating address. READY is sent after this long in any case,
  /// so that systemd neither kills the relay nor holds up the boot.
  static constexpr std::chrono::seconds start_timeout{3};

  explicit SystemdNotifier(os::TimePoint started) : start_deadline_(started + start_timeout) {}

  /// Call this after every turn of the main loop. Returns when it must be called again.
  os::TimePoint report(bool running, bool stopping, os::TimePoint now);

 private:
  os::TimePoint start_deadline_;
  std::string_view reported_;
};

}  // namespace ibrelay::admin
