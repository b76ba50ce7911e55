#include "supervisor/engine_main.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "admin/status/status_json.hpp"
#include "base/os/exit_deadline.hpp"
#include "cm/handshake.hpp"
#include "cm/remote_manager.hpp"
#include "supervisor/engine_service.hpp"
#include "supervisor/engine_startup.hpp"

namespace ibrelay::supervisor {
namespace {

/// Gives each engine its own range of ids for the legs that belong to no session.
std::uint64_t first_own_number(std::uint64_t generation) {
  return cm::unrequested + (generation << 32) % cm::unrequested;
}

void take_over(control::Relay& relay, const EngineStartup& startup) {
  relay.share_memory(startup.memory_held_elsewhere);
  for (control::DrainTarget target : startup.drains) {
    target.route = current_name(target.route, startup.inherited, relay.settings());
    try {
      relay.drains().drain(target, std::nullopt);
    } catch (const std::invalid_argument&) {
      // The file no longer has that route or backend.
    }
  }
  for (control::RuntimeLimit limit : startup.limits) {
    limit.route = current_name(limit.route, startup.inherited, relay.settings());
    try {
      relay.runtime_limits().set(limit);
    } catch (const std::invalid_argument&) {
      // The file no longer has a route that the limit could apply to.
    }
  }
}

std::vector<os::Descriptor> request_sockets() {
  std::vector<os::Descriptor> sockets;
  sockets.emplace_back(requests_descriptor, "requests");
  sockets.emplace_back(slow_requests_descriptor, "slow requests");
  return sockets;
}

/// Leaves the engine's final state for the supervisor, and returns the matching exit status.
int write_exit_state(const Json& state) {
  write_state_file(state_descriptor, state);
  return state.contains("error") ? EXIT_FAILURE : EXIT_SUCCESS;
}

/// Returns the exit status.
int serve(const EngineStartup& startup) {
  const config::Config config = config::load(startup.source);
  const os::SteadyClock clock;
  log::Log log(config.log);
  cm::RemoteManager manager(os::Descriptor(link_descriptor, "link"), clock,
                            cm::SessionIds({session_ids_descriptor, "session ids"}));
  control::Relay relay(config, {.log = log,
                                .clock = clock,
                                .cm = manager,
                                .host = os::Host::probe(),
                                .first_own_number = first_own_number(startup.generation),
                                .inherited = startup.inherited});
  take_over(relay, startup);
  const EngineService service(relay, request_sockets());
  os::ExitDeadline deadline;
  for (os::TimePoint due = os::at_once; relay.phase() != control::Relay::Phase::stopped;) {
    os::sleep_until(due, relay.wake_fd());
    due = relay.turn(clock);
  }
  Json state = {{"status", admin::to_status_json(relay.status(false), false)}};
  if (relay.failure()) state["error"] = relay.failure().value_or("");
  return deadline.exit_with(write_exit_state(state));
}

}  // namespace

int run_engine() {
  cm::send_handshake(link_descriptor);
  prctl(PR_SET_NAME, "ibrelay-engine");
  // A terminal and systemd send signals to every process of the relay. Only the supervisor acts on
  // them.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  int status = EXIT_FAILURE;
  const Json failure = admin::reply_of([&status] {
    status = serve(startup_from(read_state_file(state_descriptor)));
    return Json();
  });
  return failure.is_null() ? status : write_exit_state(failure);
}

}  // namespace ibrelay::supervisor
