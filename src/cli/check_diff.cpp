#include "cli/check_diff.hpp"

#include <fmt/core.h>

#include "admin/protocol/requests.hpp"
#include "cli/remote.hpp"
#include "cli/settings.hpp"
#include "config/changes.hpp"

namespace ibrelay::cli {

int print_reload_changes(const Arguments& arguments) {
  for (const Option& option : settings_options()) {
    if (option.name != "--config" && option.name != "--admin-socket" &&
        arguments.has(option.name)) {
      throw UsageError(option.name +
                       " does not go with --diff: a reload keeps the relay's own flags");
    }
  }
  try {
    admin::RunningSettings running = relay_named_by(arguments).settings();
    running.source.path = arguments.text("--config").value_or(running.source.path);
    const std::vector<std::string> changes =
        config::describe_changes(running.yaml, config::read(admin::read_again(running.source)));
    for (const std::string& line : changes) fmt::print("{}\n", line);
    if (changes.empty()) fmt::print("a reload would change nothing\n");
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
  return exit_success;
}

}  // namespace ibrelay::cli
