#include <fmt/core.h>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

int run_ready(const admin::Client& relay, const Arguments& /*arguments*/) {
  std::optional<std::string> reason;
  try {
    reason = relay.not_ready_reason();
  } catch (const std::runtime_error& error) {
    reason = error.what();
  }
  fmt::print("{}\n", reason ? "not ready: " + *reason : "ready");
  return reason ? exit_failure : exit_success;
}

}  // namespace

Command ready_command() {
  return remote_command(
      {.name = "ready",
       .summary = "Exit with 0 if a running relay would serve a client, or else say why not",
       .examples = {"ibrelay ready"}},
      run_ready);
}

}  // namespace ibrelay::cli
