#include "cli/command.hpp"

namespace ibrelay::cli {

// Each is defined in the file of its name.
Command run_command();
Command check_command();
Command doctor_command();
Command bench_command();

std::vector<Command> all_commands() {
  return {
      run_command(),
      check_command(),
      doctor_command(),
      bench_command(),
  };
}

}  // namespace ibrelay::cli
