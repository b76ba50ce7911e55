#pragma once

#include "base/os/loop.hpp"
#include "base/os/watches.hpp"
#include "control/status/event_log.hpp"

namespace ibrelay::control {

/// The control loop's timers, descriptors and logs, and its way to start threads.
struct Runtime {
  Runtime(const os::Clock& clock, log::Log& its_log, const os::Launcher& launcher)
      : timers(clock), log(its_log), events(log, timers), launch(launcher) {}

  os::Timers timers;
  os::Watches watches;
  log::Log& log;
  EventLog events;
  const os::Launcher& launch;
};

}  // namespace ibrelay::control
