#include <fmt/core.h>

#include <thread>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

using Remaining = admin::Aggregated<std::uint64_t>;

Remaining await_change(const admin::Client& relay, const admin::Selection& selection,
                       const Remaining& before) {
  try {
    for (;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      Remaining now = relay.remaining(selection);
      if (now.value < before.value || now.unresponsive != before.unresponsive) return now;
    }
  } catch (const admin::NoRelay&) {
    fmt::print("the relay has stopped\n");
    return {};
  }
}

int run_drain(const admin::Client& relay, const Arguments& arguments) {
  const admin::Selection selection = read_selection(arguments);
  Remaining left =
      relay.drain(selection, arguments.duration("--deadline", {}, admin::max_deadline));
  for (;;) {
    const bool all_counted = left.unresponsive.empty();
    fmt::print("draining {}: {} connection{} left{}\n", describe(selection), left.value,
               left.value == 1 ? "" : "s", all_counted ? "" : " in the engines that respond");
    warn_of_unresponsive(left.unresponsive);
    if ((left.value == 0 && all_counted) || !arguments.has("--wait")) return exit_success;
    std::fflush(stdout);
    left = await_change(relay, selection, left);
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
       .summary = "Stop new connections to a route or a backend, from a client, or to everything",
       .examples = {"ibrelay drain --backend one", "ibrelay drain --route disks --wait",
                    "ibrelay drain --deadline 5m --wait"},
       .options = options},
      run_drain);
}

}  // namespace ibrelay::cli
