// The processes that `ibrelay bench selftest --soak` starts.

#include "cli/command.hpp"
#include "config/addresses.hpp"
#include "tools/soak/peer.hpp"
#include "tools/soak/process.hpp"

namespace ibrelay::cli {
namespace {

Address peer_address(const Arguments& arguments) {
  const auto address = config::parse_endpoint(arguments.text("--address").value_or(""), 0).address;
  if (!address) throw UsageError("--address: give an IP address and a port");
  return *address;
}

int start_soak_child(const Arguments& arguments) {
  if (!arguments.has("COMMAND")) throw UsageError("give the program to run, after --");
  soak::become_child(arguments.all("COMMAND"));
}

int run_soak_client(const Arguments& arguments) {
  const auto timeout = arguments.duration("--timeout", {}, config::Duration::max());
  soak::run_client(peer_address(arguments), timeout.value_or(config::Duration()));
  return exit_success;
}

int run_soak_server(const Arguments& arguments) {
  soak::run_server(peer_address(arguments));
  return exit_success;
}

}  // namespace

Command bench_child_command() {
  const Option address{.name = "--address", .placeholder = "ADDR:PORT", .required = true};
  return {
      .name = "bench-child",
      .summary = "Be one of the processes of a soak",
      .subcommands = {{.name = "start",
                       .options = {{.name = "COMMAND", .repeatable = true, .follows_dashes = true}},
                       .run = start_soak_child},
                      {.name = "client",
                       .options = {address,
                                   {.name = "--timeout", .placeholder = "TIME", .required = true}},
                       .run = run_soak_client},
                      {.name = "server", .options = {address}, .run = run_soak_server}},
      .hidden = true};
}

}  // namespace ibrelay::cli
