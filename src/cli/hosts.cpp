#include <fmt/core.h>

#include "cli/settings.hpp"
#include "tools/hosts/hosts_file.hpp"

namespace ibrelay::cli {
namespace {

int run_hosts(const Arguments& arguments) {
  const std::optional<std::string> earlier = arguments.text("--add-to");
  hosts::File file = earlier ? hosts::File::read(*earlier) : hosts::File();
  file.add(config::load(read_source(arguments)));
  fmt::print("# Copy this to {} on every host, and the key to key_file.\n{}", hosts::default_path,
             file.to_yaml());
  return exit_success;
}

}  // namespace

Command hosts_command() {
  return {.name = "hosts",
          .summary = "Print the hosts.yaml from which a tunnel's hosts learn of this relay",
          .examples = {"ibrelay hosts --config /etc/ibrelay/ibrelay.yaml > hosts.yaml",
                       "ibrelay hosts --config second.yaml --add-to hosts.yaml > both.yaml"},
          .options = settings_options({{.name = "--add-to",
                                        .placeholder = "FILE",
                                        .help = "Also print the relays of this hosts.yaml"}}),
          .run = run_hosts};
}

}  // namespace ibrelay::cli
