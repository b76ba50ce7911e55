#include <fmt/format.h>

#include "cli/command.hpp"
#include "cli/settings.hpp"
#include "config/load.hpp"

namespace ibrelay::cli {
namespace {

int run_check(const Arguments& arguments) {
  fmt::print("{}", config::to_yaml(read_settings(arguments)));
  return exit_success;
}

}  // namespace

Command check_command() {
  return {.name = "check",
          .summary = "Check a configuration and print the settings in effect; needs no device",
          .examples = {"ibrelay check --config relay.yaml"},
          .options = settings_options(),
          .run = run_check};
}

}  // namespace ibrelay::cli
