#include <fmt/core.h>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

int run_reload(const admin::Client& relay, const Arguments& /*arguments*/) {
  std::vector<std::string> needs_restart;
  try {
    needs_restart = relay.reload();
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("nothing changed:\n{}", error.what()));
  }
  fmt::print("reloaded\n");
  for (const std::string& key : needs_restart) {
    fmt::print("{} keeps its old value until a restart\n", key);
  }
  return exit_success;
}

}  // namespace

Command reload_command() {
  return remote_command(
      {.name = "reload",
       .summary = "Make a running relay read its file again; connections are not touched",
       .examples = {"ibrelay reload"}},
      run_reload);
}

}  // namespace ibrelay::cli
