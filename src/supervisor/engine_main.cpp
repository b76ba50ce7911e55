#include "supervisor/engine_main.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "admin/status_json.hpp"
#include "cm/greeting.hpp"
#include "cm/remote_manager.hpp"
#include "supervisor/engine_service.hpp"
#include "supervisor/engine_startup.hpp"

namespace ibrelay::supervisor {
namespace {

/// Engines make up numbers for some legs, and must not clash. All stay exact in JSON.
std::uint64_t first_own_number(std::uint64_t generation) {
  return cm::unrequested + (generation << 32) % cm::unrequested;
}

void take_over(control::Relay& relay, const EngineStartup& startup) {
  relay.share_memory(startup.memory_held_elsewhere);
  for (const control::DrainTarget& target : startup.drains) {
    try {
      relay.drains().drain(target, std::nullopt);
    } catch (const std::invalid_argument&) {
      // The file no longer has that route or backend.
    }
  }
}

/// Returns its last words.
Json serve(const EngineStartup& startup) {
  const config::Config config = config::load(startup.source);
  const os::SteadyClock clock;
  log::Log log(config.log);
  cm::RemoteManager manager(os::Descriptor(link_descriptor, "link"), clock, startup.known_commands);
  control::Relay relay(config, {.log = log,
                                .clock = clock,
                                .cm = manager,
                                .host = os::Host::probe(),
                                .first_own_number = first_own_number(startup.generation)});
  take_over(relay, startup);
  const EngineService service(relay, os::Descriptor(requests_descriptor, "requests"));
  for (os::TimePoint due = os::at_once; relay.phase() != control::Relay::Phase::stopped;) {
    os::sleep_until(due, relay.wake_fd());
    due = relay.turn(clock);
  }
  Json last_words = {{"status", admin::to_status_json(relay.status(false), false)}};
  if (relay.failure()) last_words["error"] = relay.failure().value_or("");
  return last_words;
}

}  // namespace

int run_engine() {
  cm::send_greeting(link_descriptor);
  prctl(PR_SET_NAME, "ibrelay-engine");
  // A terminal and systemd signal every process. The supervisor decides what that means.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  const Json last_words =
      admin::reply_of([] { return serve(startup_from(read_note(note_descriptor))); });
  write_note(note_descriptor, last_words);
  return last_words.contains("error") ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace ibrelay::supervisor
