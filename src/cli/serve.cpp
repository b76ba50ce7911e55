#include "cli/serve.hpp"

#include <csignal>
#include <cstdlib>

#include "cli/command.hpp"
#include "cm/manager.hpp"
#include "control/relay.hpp"
#include "os/signals.hpp"

namespace ibrelay::cli {

int serve(config::Config config, const std::string& /*config_path*/) {
  // A reader of the log that goes away must not take the connections with it.
  std::signal(SIGPIPE, SIG_IGN);
  const os::Signals signals{SIGTERM, SIGINT};
  const os::SteadyClock clock;
  log::Log log(config.log);
  try {
    cm::Manager manager(clock);
    control::Relay relay(std::move(config), {log, clock, manager, os::Host::probe()});
    relay.watches().add(signals.fd(), [&] {
      if (!signals.next()) return;
      if (relay.phase() == control::Relay::Phase::stopping) {
        log.warning("stopping at once; messages in flight are lost");
        std::_Exit(exit_failure);
      }
      log.info("stopping");
      relay.stop();
    });
    for (os::TimePoint due = os::at_once; relay.phase() != control::Relay::Phase::stopped;) {
      os::sleep_until(due, relay.wake_fd());
      due = relay.turn(clock);
    }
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
