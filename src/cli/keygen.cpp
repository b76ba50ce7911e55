#include "cli/command.hpp"
#include "kinds/tunnel/wire/keys.hpp"

namespace ibrelay::cli {
namespace {

int run_keygen(const Arguments& arguments) {
  const std::string path = arguments.text("FILE").value_or("");
  if (path.empty()) throw UsageError("give the name of the file to make");
  wire::Key::generate(path);
  return exit_success;
}

}  // namespace

Command keygen_command() {
  return {.name = "keygen",
          .summary = "Make a key for a tunnel's relay and its hosts",
          .examples = {"ibrelay keygen /etc/ibrelay/tunnel.key"},
          .options = {{.name = "FILE",
                       .help = "The file to make, which only its owner can read",
                       .required = true}},
          .run = run_keygen};
}

}  // namespace ibrelay::cli
