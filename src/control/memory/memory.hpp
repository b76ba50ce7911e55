#pragma once

#include "control/memory/quarantine.hpp"
#include "control/memory/staging_pool.hpp"
#include "control/status/runtime.hpp"

namespace ibrelay::control {

/// The parts of the relay that admit, map and lease the sessions' memory.
struct Memory {
  Memory(Runtime& runtime, const Routes& routes)
      : helper("memory", runtime.watches, runtime.launch),
        admission(routes),
        staging_pool(runtime.timers, admission),
        quarantine(runtime.timers) {}

  /// The thread that maps and registers memory, which is too slow for the control thread.
  os::Helper helper;
  Admission admission;
  StagingPool staging_pool;
  Quarantine quarantine;
};

}  // namespace ibrelay::control
