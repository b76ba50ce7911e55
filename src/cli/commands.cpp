#include "cli/command.hpp"

namespace ibrelay::cli {

// Each is defined in the file of its name.
Command check_command();
Command bench_command();

std::vector<Command> all_commands() {
  return {
      check_command(),
      bench_command(),
  };
}

}  // namespace ibrelay::cli
