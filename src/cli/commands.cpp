#include "cli/command.hpp"

namespace ibrelay::cli {

// Each is defined in the file of its name.
Command check_command();
Command doctor_command();
Command bench_command();

std::vector<Command> all_commands() {
  return {
      check_command(),
      doctor_command(),
      bench_command(),
  };
}

}  // namespace ibrelay::cli
