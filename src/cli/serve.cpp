#include "cli/serve.hpp"

#include <csignal>
#include <cstdlib>

#include "admin/server/frontend.hpp"
#include "admin/server/relay_service.hpp"
#include "admin/server/systemd.hpp"
#include "base/os/exit_deadline.hpp"
#include "base/os/signals.hpp"
#include "cli/command.hpp"
#include "cm/manager.hpp"
#include "control/relay.hpp"
#include "supervisor/supervisor.hpp"

namespace ibrelay::cli {
namespace {

/// What a relay needs of its process, with a supervisor or without.
struct Process {
  const config::Source& source;
  const config::Config& config;
  const os::Signals& signals;
  const os::Clock& clock;
  log::Log& log;
  cm::Manager& manager;

  /// Acts on a signal, if there is one. Returns whether it asks for an orderly stop.
  [[nodiscard]] bool take_signal(const admin::Frontend& frontend, bool stopping) const {
    const int signal = signals.next().value_or(0);
    if (signal == SIGHUP) frontend.reload_soon();
    if (signal != SIGTERM && signal != SIGINT) return false;
    if (stopping) {
      log.warning("stopping at once; messages in flight are lost");
      log.flush();
      std::_Exit(exit_failure);
    }
    log.info("stopping");
    return true;
  }

  /// Logs the failure, if there is one, and returns the exit status.
  [[nodiscard]] int report(const std::optional<std::string>& failure) const {
    if (failure) log.error(*failure);
    return failure ? exit_failure : exit_success;
  }
};

int serve_alone(const Process& process) {
  using Phase = control::Relay::Phase;
  const os::Clock& clock = process.clock;
  control::Relay relay(process.config, {.log = process.log,
                                        .clock = process.clock,
                                        .cm = process.manager,
                                        .host = os::Host::probe()});
  admin::RelayService service(relay, process.source);
  const admin::Frontend frontend(process.config, service, process.log);
  os::ExitDeadline deadline;
  relay.watches().add(process.signals.fd(), [&] {
    if (process.take_signal(frontend, relay.phase() == Phase::stopping)) relay.stop();
  });
  admin::SystemdNotifier notifier(clock.now());
  for (os::TimePoint due = os::at_once; relay.phase() != Phase::stopped;) {
    os::sleep_until(due, relay.wake_fd());
    due = relay.turn(clock);
    due = std::min(due, notifier.report(relay.phase() == Phase::running,
                                        relay.phase() >= Phase::stopping, clock.now()));
  }
  service.cancel_requests();
  return deadline.exit_with(process.report(relay.failure()));
}

int serve_supervised(const Process& process) {
  admin::SystemdNotifier notifier(process.clock.now());
  supervisor::Supervisor supervisor(process.source, process.manager, process.log);
  const admin::Frontend frontend(process.config, supervisor, process.log);
  os::ExitDeadline deadline;
  for (os::TimePoint due = os::at_once; !supervisor.has_stopped();) {
    os::sleep_until(due, supervisor.wake_fd(), process.signals.fd());
    if (process.take_signal(frontend, supervisor.is_stopping())) supervisor.stop();
    due = supervisor.turn();
    due = std::min(due, notifier.report(supervisor.has_been_ready(), supervisor.is_stopping(),
                                        process.clock.now()));
  }
  return deadline.exit_with(process.report(supervisor.failure()));
}

}  // namespace

int serve(const config::Source& source, bool supervise) {
  const config::Config config = config::load(source);
  // SIGPIPE would end the relay, and all its connections, if the log's reader went away.
  std::signal(SIGPIPE, SIG_IGN);
  // An ignored SIGCHLD can be inherited, and would hide an engine's end.
  std::signal(SIGCHLD, SIG_DFL);
  const os::Signals signals{SIGTERM, SIGINT, SIGHUP, SIGCHLD};
  const os::SteadyClock clock;
  log::Log log(config.log);
  try {
    cm::Manager manager(clock);
    const Process process{source, config, signals, clock, log, manager};
    return supervise ? serve_supervised(process) : serve_alone(process);
  } catch (const std::invalid_argument& error) {
    log.error(error.what());
    return exit_usage;
  } catch (const std::exception& error) {
    log.error(error.what());
  }
  return exit_failure;
}

}  // namespace ibrelay::cli
