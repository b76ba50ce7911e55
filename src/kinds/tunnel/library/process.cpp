#include "kinds/tunnel/library/process.hpp"

namespace ibrelay::host {
namespace {

/// A new address is looked at this much later, since the kernel adds its GID only after it has
/// announced the address.
constexpr std::chrono::milliseconds address_settling_time{250};

}  // namespace

Process::Process(Settings settings, Environment environment, os::AddressWatch addresses)
    : settings_(std::move(settings)),
      addresses_(std::move(addresses)),
      runtime(std::move(environment)) {
  poller_.add(runtime.wakeup.fd());
  poller_.add(addresses_.fd());
}

os::TimePoint Process::turn(const os::Clock& /*clock*/) {
  const Runtime::Guard guard = runtime.lock();
  runtime.wakeup.clear();
  if (runtime.now() >= next_scan_) scan_ports();
  if (addresses_.read().any)
    next_scan_ = std::min(next_scan_, runtime.now() + address_settling_time);
  const os::TimePoint due = links.serve();
  return std::min({due, qps.run_timers(), next_scan_});
}

void Process::scan_ports() {
  next_scan_ = os::never;
  ports.scan(runtime.interface_addresses());
  if (!std::exchange(has_scanned_, true)) links.start();
  for (const LinkPointer& link : links.open()) link->announce_addresses();
}

void Process::report_at_exit() {
  // A program may call exit() from a signal handler, on a thread that holds the lock.
  std::optional<Runtime::Guard> guard;
  for (int tries = 0; tries < 1000 && !runtime.try_lock(guard); ++tries) runtime.pause();
  if (!guard) return;
  qps.warn_of_absent_peers();
  if (settings_.is_verbose) runtime.print(links.summarise(*guard));
}

}  // namespace ibrelay::host
