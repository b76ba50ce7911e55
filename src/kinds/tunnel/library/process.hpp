#pragma once

#include "base/os/loop.hpp"
#include "kinds/tunnel/library/devices.hpp"

namespace ibrelay::host {

/// The tunnel's state in one process. Its loop serves the links. All other work is done on the
/// program's own threads, through `calls`, `qps` and `devices`.
class Process final : public os::Loop {
 public:
  Process(Settings settings, Environment environment)
      : runtime(std::move(environment)), links(runtime, std::move(settings), views, poller_) {
    poller_.add(runtime.wakeup.fd());
  }

  os::TimePoint turn(const os::Clock& /*clock*/) override {
    const Runtime::Guard guard = runtime.lock();
    runtime.wakeup.clear();
    const os::TimePoint due = links.serve();
    return std::min(due, qps.run_timers());
  }
  [[nodiscard]] int wake_fd() const override { return poller_.fd(); }

 private:
  os::Poller poller_;

 public:
  Runtime runtime;
  PortViews views;
  Links links;
  Calls calls{runtime, links, views};
  QueuePairs qps{runtime, links, views, calls};
  Devices devices{runtime, views, qps};
};

}  // namespace ibrelay::host
