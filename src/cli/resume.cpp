#include <fmt/core.h>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

int run_resume(const admin::Client& relay, const Arguments& arguments) {
  const admin::Selection selection = read_selection(arguments);
  const auto [still_draining, unresponsive] = relay.resume(selection);
  fmt::print("resumed {}{}\n", describe(selection),
             still_draining ? ", but a wider drain still applies; ibrelay resume ends all" : "");
  warn_of_unresponsive(unresponsive);
  return exit_success;
}

}  // namespace

Command resume_command() {
  return remote_command({.name = "resume",
                         .summary = "Undo a drain, and cancel its deadline",
                         .examples = {"ibrelay resume --backend one", "ibrelay resume"},
                         .options = selection_options()},
                        run_resume);
}

}  // namespace ibrelay::cli
