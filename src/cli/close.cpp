#include <fmt/core.h>

#include <limits>

#include "cli/remote.hpp"

namespace ibrelay::cli {
namespace {

int close_clients(const admin::Client& relay, const admin::Selection& selection) {
  const auto [count, unresponsive] = relay.close(selection);
  warn_of_unresponsive(unresponsive);
  if (count == 0) throw std::runtime_error(describe(selection) + " has no connection");
  fmt::print("closing {} connection{} of {}\n", count, count == 1 ? "" : "s", describe(selection));
  return exit_success;
}

int run_close(const admin::Client& relay, const Arguments& arguments) {
  const admin::Selection selection = read_selection(arguments);
  if (arguments.has("ID") == !selection.client.empty() ||
      (arguments.has("ID") && !selection.route.empty())) {
    throw UsageError("give an ID, or --client and perhaps --route");
  }
  if (!selection.client.empty()) return close_clients(relay, selection);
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
  std::vector<Option> options = selection_options();
  std::erase_if(options, [](const Option& option) { return option.name == "--backend"; });
  options.insert(options.begin(), {.name = "ID", .help = "A connection's id in ibrelay status"});
  return remote_command(
      {.name = "close",
       .summary = "End one connection, or a client's, after forwarding what they have sent",
       .examples = {"ibrelay close 17", "ibrelay close --client 192.0.2.16/28"},
       .options = options},
      run_close);
}

}  // namespace ibrelay::cli
