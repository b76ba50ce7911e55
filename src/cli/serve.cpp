#include "cli/serve.hpp"

#include <csignal>
#include <cstdlib>

#include "admin/frontend.hpp"
#include "admin/relay_service.hpp"
#include "admin/systemd.hpp"
#include "cli/command.hpp"
#include "cm/manager.hpp"
#include "control/relay.hpp"
#include "os/signals.hpp"

namespace ibrelay::cli {
namespace {

using Phase = control::Relay::Phase;

void stop_on_signal(control::Relay& relay, log::Log& log) {
  if (relay.phase() == Phase::stopping) {
    log.warning("stopping at once; messages in flight are lost");
    std::_Exit(exit_failure);
  }
  log.info("stopping");
  relay.stop();
}

void turn_until_stopped(control::Relay& relay, const os::Clock& clock) {
  admin::Progress progress(clock.now());
  for (os::TimePoint due = os::at_once; relay.phase() != Phase::stopped;) {
    os::sleep_until(due, relay.wake_fd());
    due = relay.turn(clock);
    due = std::min(due, progress.report(relay.phase() == Phase::running,
                                        relay.phase() >= Phase::stopping, clock.now()));
  }
}

}  // namespace

int serve(const config::Config& config, const std::string& config_path) {
  // A reader of the log that goes away must not take the connections with it.
  std::signal(SIGPIPE, SIG_IGN);
  const os::Signals signals{SIGTERM, SIGINT, SIGHUP};
  const os::SteadyClock clock;
  log::Log log(config.log);
  try {
    cm::Manager manager(clock);
    control::Relay relay(config, {log, clock, manager, os::Host::probe()});
    admin::RelayService service(relay, config_path, config.overrides);
    const admin::Frontend frontend(config, service, log);
    relay.watches().add(signals.fd(), [&] {
      const std::optional<int> signal = signals.next();
      if (signal == SIGHUP) return frontend.reload_soon();
      if (signal) stop_on_signal(relay, log);
    });
    turn_until_stopped(relay, clock);
    service.abandon();
    if (!relay.failure()) return EXIT_SUCCESS;
    log.error(*relay.failure());
  } catch (const std::invalid_argument& error) {
    log.error(error.what());
    return exit_usage;
  } catch (const std::exception& error) {
    log.error(error.what());
  }
  return exit_failure;
}

}  // namespace ibrelay::cli
