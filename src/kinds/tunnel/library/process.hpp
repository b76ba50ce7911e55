#pragma once

#include "base/os/loop.hpp"
#include "kinds/tunnel/library/devices.hpp"

namespace ibrelay::host {

/// The tunnel's end in one program. Its loop serves the links; the program's own threads do all the
/// rest, through the three members that stand in for libibverbs and librdmacm.
class Process final : public os::Loop {
 public:
  Process(Settings settings, Environment environment)
      : core(std::move(environment)), links(core, std::move(settings), views, poller_) {
    poller_.add(core.wakeup.fd());
  }

  os::TimePoint turn(const os::Clock& /*clock*/) override {
    const Core::Guard guard = core.enter();
    core.wakeup.clear();
    const os::TimePoint due = links.serve();
    return std::min(due, qps.tend());
  }
  [[nodiscard]] int wake_fd() const override { return poller_.fd(); }

 private:
  os::Poller poller_;

 public:
  Core core;
  PortViews views;
  Links links;
  Calls calls{core, links, views};
  QueuePairs qps{core, links, views, calls};
  Devices devices{core, views, qps};
};

}  // namespace ibrelay::host
