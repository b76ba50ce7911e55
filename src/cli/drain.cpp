#include <fmt/core.h>

#include <thread>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

std::uint64_t await_fewer(const admin::Client& relay, const admin::Selection& selection,
                          std::uint64_t left) {
  try {
    for (;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      if (const std::uint64_t now = relay.remaining(selection); now < left) return now;
    }
  } catch (const admin::NoRelay&) {
    fmt::print("the relay has stopped\n");
    return 0;
  }
}

int run_drain(const admin::Client& relay, const Arguments& arguments) {
  const admin::Selection selection = read_selection(arguments);
  std::uint64_t left =
      relay.drain(selection, arguments.duration("--deadline", {}, admin::longest_deadline));
  for (;;) {
    fmt::print("draining {}: {} connection{} left\n", describe(selection), left,
               left == 1 ? "" : "s");
    if (left == 0 || !arguments.has("--wait")) return exit_success;
    std::fflush(stdout);
    left = await_fewer(relay, selection, left);
  }
}

}  // namespace

Command drain_command() {
  std::vector<Option> options = selection_options();
  options.push_back({.name = "--deadline",
                     .placeholder = "DURATION",
                     .help = "Close the rest within this time, one client after another"});
  options.push_back({.name = "--wait", .help = "Return only when no connection is left"});
  return remote_command(
      {.name = "drain",
       .summary = "Stop new connections to a route, a backend or everything",
       .examples = {"ibrelay drain --backend one", "ibrelay drain --route disks --wait",
                    "ibrelay drain --deadline 5m --wait"},
       .options = options},
      run_drain);
}

}  // namespace ibrelay::cli
