#include "cli/command.hpp"
#include "cli/serve.hpp"
#include "cli/settings.hpp"

namespace ibrelay::cli {
namespace {

int run_relay(const Arguments& arguments) {
  return serve(read_source(arguments), arguments.has("--supervise"));
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "Relay connections until stopped",
          .examples = {"ibrelay run --listen 192.0.2.1:7471 --to 198.51.100.2:7471",
                       "ibrelay run --listen 192.0.2.1 --to 198.51.100.2 --protocol nvme-of "
                       "--allow 192.0.2.0/24",
                       "ibrelay run --listen 0.0.0.0:7471 --to one:7471 --to two:7471 --window 256",
                       "ibrelay run --config relay.yaml --log-level debug"},
          .options = settings_options({{.name = "--supervise",
                                        .help = "Carry traffic in a second process, for ibrelay "
                                                "upgrade and to survive its crash"}}),
          .run = run_relay};
}

}  // namespace ibrelay::cli
