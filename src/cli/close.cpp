#include <fmt/core.h>

#include <limits>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

int run_close(const admin::Client& relay, const Arguments& arguments) {
  const std::uint64_t id =
      arguments.number("ID", 0, std::numeric_limits<std::uint64_t>::max()).value();
  const auto [found, unresponsive] = relay.close(id);
  if (!found && !unresponsive.empty()) {
    warn_of_unresponsive(unresponsive);
    throw std::runtime_error(fmt::format("no engine that responds has connection {}", id));
  }
  if (!found) {
    throw std::runtime_error(
        fmt::format("no connection has the id {}; ibrelay status --all lists them", id));
  }
  fmt::print("closing connection {}\n", id);
  return exit_success;
}

}  // namespace

Command close_command() {
  return remote_command(
      {.name = "close",
       .summary = "End one connection, after forwarding what it has sent",
       .examples = {"ibrelay close 17"},
       .options = {{.name = "ID", .help = "Its id in ibrelay status", .required = true}}},
      run_close);
}

}  // namespace ibrelay::cli
