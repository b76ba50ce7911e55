#pragma once

#include "base/os/address_watch.hpp"
#include "base/os/loop.hpp"
#include "kinds/tunnel/library/devices.hpp"

namespace ibrelay::host {

/// The tunnel's state in one process. Its loop serves the links. All other work is done on the
/// program's own threads, through `calls`, `qps` and `devices`.
class Process final : public os::Loop {
 public:
  Process(Settings settings, Environment environment, os::AddressWatch addresses = {});

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return poller_.fd(); }
  /// Prints what the user has yet to be told. Call it as the program exits.
  void report_at_exit();

 private:
  void scan_ports();

  Settings settings_;
  os::Poller poller_;
  os::AddressWatch addresses_;
  bool has_scanned_ = false;
  os::TimePoint next_scan_ = os::at_once;

 public:
  Runtime runtime;
  LocalPorts ports;
  PortViews views{settings_.shows_all_ports};
  Links links{runtime, {settings_, ports, views, poller_}};
  Peers peers{runtime, links, views, ports};
  Calls calls{runtime, links, views, ports};
  QueuePairs qps{runtime, links, views, peers, calls};
  Devices devices{runtime, views, qps};
};

}  // namespace ibrelay::host
