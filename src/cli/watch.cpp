#include "cli/watch.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "config/text.hpp"

namespace ibrelay::cli {
namespace {

/// On a terminal, redraws the screen with as much of the text as fits. Any other output gets each
/// frame in full.
void show_frame(const std::string& text) {
  const std::size_t rows = screen_rows();
  if (rows == 0) return fmt::print("{}\n", text);
  std::size_t end = 0;
  for (std::size_t row = 1; row < rows && end < text.size(); ++row) end = text.find('\n', end) + 1;
  // The escapes move the cursor home, clear the screen, and turn off line wrapping for this frame.
  fmt::print("\x1b[H\x1b[J\x1b[?7l{}\x1b[?7h", text.substr(0, end));
}

/// Returns the index of the option's value among `words`, or zero if it was not given.
std::uint8_t choice_of(const Arguments& arguments, const std::string& option,
                       std::span<const std::string_view> words) {
  const std::string word = arguments.text(option).value_or(std::string(words.front()));
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) {
    throw UsageError(
        fmt::format("{}: {} is not {}", option, config::quote(word), config::one_of(words)));
  }
  return static_cast<std::uint8_t>(found - words.begin());
}

}  // namespace

std::size_t screen_rows() {
  winsize screen{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0 ? screen.ws_row : 0;
}

int show_status(const admin::Client& relay, bool with_connections, bool repeats,
                const Render& render) {
  using namespace std::chrono_literals;
  auto status = relay.status(with_connections);
  for (auto interval = 500ms; std::fflush(stdout) == 0; interval = 1s) {
    std::this_thread::sleep_for(interval);
    const auto before = std::exchange(status, relay.status(with_connections));
    const std::string text = render(*status, *before);
    if (!repeats) {
      fmt::print("{}", text);
      return exit_success;
    }
    show_frame(text);
  }
  return exit_failure;
}

std::vector<Option> ranking_options() {
  const auto& orders = admin::Ranking::order_names;
  return {
      {.name = "--sort",
       .placeholder = "ORDER",
       .help = "By " + config::one_of(orders) + " [bytes]",
       .choices = {orders.begin(), orders.end()}},
      {.name = "--filter",
       .placeholder = "TEXT",
       .help =
           "Count only this address or subnet, or the entries with TEXT in one of their names"}};
}

admin::Ranking read_ranking(const Arguments& arguments) {
  using admin::Ranking;
  return {Ranking::Subject{choice_of(arguments, "--by", Ranking::subject_names)},
          Ranking::Order{choice_of(arguments, "--sort", Ranking::order_names)},
          arguments.text("--filter").value_or("")};
}

}  // namespace ibrelay::cli
