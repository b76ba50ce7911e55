#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <limits>
#include <thread>
#include <utility>

#include "admin/status_text.hpp"
#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

/// Replaces what a terminal shows with as much as fits. Elsewhere, frames follow one another.
void show_frame(const std::string& text) {
  winsize screen{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) != 0 || screen.ws_row == 0) {
    return fmt::print("{}\n", text);
  }
  std::size_t end = 0;
  for (int row = 1; row < screen.ws_row && end < text.size(); ++row) end = text.find('\n', end) + 1;
  // Home, clear, and no wrapping of long lines meanwhile.
  fmt::print("\x1b[H\x1b[J\x1b[?7l{}\x1b[?7h", text.substr(0, end));
}

int run_status(const admin::Client& relay, const Arguments& arguments) {
  using namespace std::chrono_literals;
  const bool watch = arguments.has("--watch");
  const std::size_t most = arguments.has("--all") ? std::numeric_limits<std::size_t>::max() : 20;
  auto status = relay.status();
  if (arguments.has("--json")) {
    fmt::print("{}", watch ? admin::to_line(*status) : admin::to_indented(*status));
    while (watch && std::fflush(stdout) == 0) {
      std::this_thread::sleep_for(1s);
      fmt::print("{}", admin::to_line(*relay.status()));
    }
    return exit_success;
  }
  const auto to_text =
      arguments.has("--storage") ? admin::to_storage_status_text : admin::to_status_text;
  // Rates need two samples.
  for (auto interval = 500ms; std::fflush(stdout) == 0; interval = 1s) {
    std::this_thread::sleep_for(interval);
    const auto before = std::exchange(status, relay.status());
    const std::string text = to_text(*status, *before, most);
    if (!watch) {
      fmt::print("{}", text);
      return exit_success;
    }
    show_frame(text);
  }
  return exit_failure;
}

}  // namespace

Command status_command() {
  return remote_command(
      {.name = "status",
       .summary = "Show a running relay's routes, backends, workers and connections",
       .examples = {"ibrelay status", "ibrelay status --storage --watch",
                    "ibrelay status --json | jq '.routes[].rejections'"},
       .options = {{.name = "--json", .help = "Print every count as JSON"},
                   {.name = "--watch",
                    .help = "Repeat every second; with --json, a line each time"},
                   {.name = "--storage",
                    .help = "Show only the storage clients: who is busy, and where the time goes"},
                   {.name = "--all",
                    .help = "List every connection, not the 20 slowest or busiest"}}},
      run_status);
}

}  // namespace ibrelay::cli
