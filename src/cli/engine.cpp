#include "cli/command.hpp"
#include "supervisor/engine_main.hpp"

namespace ibrelay::cli {

Command engine_command() {
  return {.name = "engine",
          .summary = "Carry traffic for a supervisor",
          .run = [](const Arguments&) { return supervisor::run_engine(); },
          .hidden = true};
}

}  // namespace ibrelay::cli
