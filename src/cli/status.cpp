#include <fmt/core.h>

#include <limits>
#include <thread>

#include "admin/views/status_text.hpp"
#include "cli/watch.hpp"

namespace ibrelay::cli {
namespace {

int print_json(const admin::Client& relay, bool watch) {
  const auto status = relay.status();
  fmt::print("{}", watch ? admin::to_line(*status) : admin::to_indented(*status));
  while (watch && std::fflush(stdout) == 0) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    fmt::print("{}", admin::to_line(*relay.status()));
  }
  return exit_success;
}

int run_status(const admin::Client& relay, const Arguments& arguments) {
  const bool watch = arguments.has("--watch");
  const bool ranks = arguments.has("--by");
  const bool only_storage = arguments.has("--storage");
  if (!ranks && (arguments.has("--sort") || arguments.has("--filter"))) {
    throw UsageError("--sort and --filter need --by");
  }
  if (int{ranks} + int{only_storage} + int{arguments.has("--json")} > 1) {
    throw UsageError("give only one of --by, --storage and --json");
  }
  if (arguments.has("--json")) return print_json(relay, watch);

  admin::Ranking ranking = read_ranking(arguments);
  if (arguments.has("--all")) ranking.max_rows = std::numeric_limits<std::size_t>::max();
  const auto render = [&](const admin::Json& now, const admin::Json& before) {
    if (ranks) return admin::to_ranking_text(now, before, {&ranking, 1});
    if (only_storage) return admin::to_storage_status_text(now, before, ranking.max_rows);
    return admin::to_status_text(now, before, ranking.max_rows);
  };
  return show_status(relay, /*with_connections=*/!ranks && !only_storage, watch, render);
}

}  // namespace

Command status_command() {
  const auto& subjects = admin::Ranking::subject_names;
  std::vector<Option> options{
      {.name = "--json", .help = "Print every count as JSON"},
      {.name = "--watch", .help = "Repeat every second; with --json, a line each time"},
      {.name = "--all", .help = "List every connection or client, not the 20 slowest or busiest"},
      {.name = "--storage",
       .help = "Show only the storage clients: who is busy, and where the time goes"},
      {.name = "--by",
       .placeholder = "WHAT",
       .help = "Show only the traffic of each client, route, backend or job",
       .choices = {subjects.begin(), subjects.end()}}};
  for (const Option& option : ranking_options()) options.push_back(option);
  return remote_command(
      {.name = "status",
       .summary = "Show a running relay's routes, backends, workers and connections",
       .examples = {"ibrelay status", "ibrelay status --storage --watch",
                    "ibrelay status --by client --filter 192.0.2.0/28",
                    "ibrelay status --json | jq '.routes[].rejections'"},
       .options = options},
      run_status);
}

}  // namespace ibrelay::cli
