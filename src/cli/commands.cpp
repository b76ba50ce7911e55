#include "cli/command.hpp"

namespace ibrelay::cli {

// Each subcommand is defined in the file of its name.
Command run_command();
Command exec_command();
Command hosts_command();
Command keygen_command();
Command check_command();
Command doctor_command();
Command status_command();
Command top_command();
Command ready_command();
Command reload_command();
Command drain_command();
Command resume_command();
Command close_command();
Command limit_command();
Command upgrade_command();
Command bench_command();
Command engine_command();
Command bench_child_command();

std::vector<Command> all_commands() {
  return {
      run_command(),    exec_command(),        hosts_command(),   keygen_command(),
      check_command(),  doctor_command(),      status_command(),  top_command(),
      ready_command(),  reload_command(),      drain_command(),   resume_command(),
      close_command(),  limit_command(),       upgrade_command(), bench_command(),
      engine_command(), bench_child_command(),
  };
}

}  // namespace ibrelay::cli
