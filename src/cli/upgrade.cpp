#include <fmt/core.h>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

int run_upgrade(const admin::Client& relay, const Arguments& arguments) {
  const auto deadline = arguments.duration("--deadline", {}, admin::max_deadline);
  try {
    const admin::Upgraded done = relay.upgrade(deadline);
    fmt::print("engine {}, version {}, takes all new connections; old engines: {}\n", done.pid,
               done.version, done.old_engines);
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("nothing changed:\n{}", error.what()));
  }
  return exit_success;
}

}  // namespace

Command upgrade_command() {
  return remote_command(
      {.name = "upgrade",
       .summary = "Give new connections to the program now on disk; needs run --supervise",
       .examples = {"ibrelay upgrade", "ibrelay upgrade --deadline 1h"},
       .options = {{.name = "--deadline",
                    .placeholder = "DURATION",
                    .help =
                        "Close the old engines' connections within this time, one after another"}}},
      run_upgrade);
}

}  // namespace ibrelay::cli
