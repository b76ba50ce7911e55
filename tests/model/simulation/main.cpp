// Runs seeded simulations of the relay on the model fabric. docs/guarantees.md explains them.

#include <fmt/core.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <span>

#include "simulation/simulation.hpp"

namespace {

constexpr std::uint64_t most_failures_shown = 10;

struct Options {
  std::uint64_t first = 1;
  std::uint64_t seeds = 2000;
};

std::optional<Options> read_options(std::span<char*> arguments) {
  Options options;
  for (; arguments.size() >= 2; arguments = arguments.subspan(2)) {
    const std::string_view flag = arguments[0];
    const std::string_view digits = arguments[1];
    if (flag != "--first" && flag != "--seeds") return std::nullopt;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(),
                                              flag == "--first" ? options.first : options.seeds);
    if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  }
  return arguments.empty() && options.seeds > 0 ? std::optional(options) : std::nullopt;
}

/// Made ready before each seed, because a crash can do no more than write it.
std::string replay_advice;

void print_replay_advice() {
  std::ignore = write(STDERR_FILENO, replay_advice.data(), replay_advice.size());
}

void on_crash(int signal) {
  print_replay_advice();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

std::string simulate(std::uint64_t seed, ibrelay::model::Tally& tally) {
  try {
    return ibrelay::model::Simulation(seed).run(tally);
  } catch (const std::exception& error) {
    return fmt::format("exception: {}\n", error.what());
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizers' runtime defines it, if linked
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(void (*callback)());

int main(int count, char** arguments) try {
  const auto options =
      read_options(std::span(arguments, static_cast<std::size_t>(count)).subspan(1));
  if (!options) {
    fmt::print(stderr, "usage: {} [--first SEED] [--seeds COUNT]\n", arguments[0]);
    return 2;
  }
  if (__sanitizer_set_death_callback != nullptr) {
    __sanitizer_set_death_callback(print_replay_advice);
  } else {
    std::signal(SIGSEGV, on_crash);
  }
  std::signal(SIGABRT, on_crash);

  ibrelay::model::Tally tally;
  std::uint64_t failures = 0;
  for (std::uint64_t seed = options->first; seed < options->first + options->seeds; ++seed) {
    replay_advice =
        fmt::format("replay: IBRELAY_MODEL_TRACE=1 {} --first {} --seeds 1\n", arguments[0], seed);
    const std::string faults = simulate(seed, tally);
    if (faults.empty() || ++failures > most_failures_shown) continue;
    fmt::print(stderr, "seed {} failed:\n{}{}\n", seed, faults, replay_advice);
  }
  replay_advice.clear();
  for (const auto& [what, times] : tally) fmt::print("{:>12} {}\n", times, what);
  fmt::print("{} of {} seeds failed\n", failures, options->seeds);
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
