#include <fmt/format.h>

#include "admin/protocol/limits.hpp"
#include "admin/views/limits_text.hpp"
#include "cli/remote.hpp"
#include "config/addresses.hpp"
#include "config/client_limits.hpp"

namespace ibrelay::cli {
namespace {

using control::RuntimeLimit;

RuntimeLimit read_limit(const Arguments& arguments) {
  const admin::Selection selection = read_selection(arguments);
  if (arguments.text("--host") == "") throw UsageError("--host is empty; give an NQN");
  if (arguments.has("--host") && arguments.has("--client")) {
    throw UsageError("give --client or --host, not both");
  }
  RuntimeLimit limit{.route = selection.route};
  limit.clients = {arguments.parsed("--client", config::parse_subnet),
                   arguments.parsed("--host", config::parse_host_nqn).value_or("")};
  limit.max_bandwidth = arguments.value("--max-bandwidth", config::client_bandwidth_syntax());
  limit.max_rate = arguments.value("--max-rate", config::client_rate_syntax());
  return limit;
}

/// As in "client 192.0.2.7/32 on route disks".
std::string describe_scope(const RuntimeLimit& scope) {
  const std::string name = format_selector(scope.clients);
  const std::string kind = scope.clients.subnet ? "client " : "host ";
  return (name.empty() ? "any client" : kind + name) +
         (scope.route.empty() ? "" : " on route " + scope.route);
}

int set_client_limit(const admin::Client& relay, const RuntimeLimit& limit) {
  if (limit.clients == config::ClientSelector()) {
    throw UsageError("give --client or --host, to say whom the limit is for");
  }
  const auto [count, unresponsive] = relay.limit(limit);
  fmt::print("set the limit of {}; it applies to {} open connection{}\n", describe_scope(limit),
             count.held, count.held == 1 ? "" : "s");
  if (count.overridden != 0) {
    fmt::print("a narrower limit decides for {} more; ibrelay limit lists the limits\n",
               count.overridden);
  }
  warn_of_unresponsive(unresponsive);
  return exit_success;
}

int clear_client_limits(const admin::Client& relay, const RuntimeLimit& scope) {
  const auto [found, unresponsive] = relay.unlimit(scope);
  if (found || !unresponsive.empty()) {
    fmt::print("cleared every limit for {}\n", describe_scope(scope));
  } else {
    fmt::print("found no limit to clear for {}; ibrelay limit lists them\n", describe_scope(scope));
  }
  warn_of_unresponsive(unresponsive);
  return exit_success;
}

int show_client_limits(const admin::Client& relay, const RuntimeLimit& scope) {
  std::vector<RuntimeLimit> limits = admin::limits_in(*relay.status(/*with_connections=*/false));
  std::erase_if(limits, [&](const RuntimeLimit& each) {
    const bool on_route = scope.route.empty() || each.route.empty() || each.route == scope.route;
    return !on_route ||
           !(contains(scope.clients, each.clients) || contains(each.clients, scope.clients));
  });
  if (limits.empty()) {
    fmt::print("ibrelay limit has set no limit for {}\n", describe_scope(scope));
  } else {
    // The table starts with a blank line.
    fmt::print("{}", admin::limits_text(limits).substr(1));
  }
  return exit_success;
}

int run_limit(const admin::Client& relay, const Arguments& arguments) {
  const RuntimeLimit limit = read_limit(arguments);
  const bool has_rate = limit.max_bandwidth || limit.max_rate;
  if (!arguments.has("--clear")) {
    return has_rate ? set_client_limit(relay, limit) : show_client_limits(relay, limit);
  }
  if (has_rate) throw UsageError("give --clear or a limit, not both");
  return clear_client_limits(relay, limit);
}

}  // namespace

Command limit_command() {
  return remote_command(
      {.name = "limit",
       .summary = "Set, list or clear limits for single clients, on open connections too",
       .examples = {"ibrelay limit --client 192.0.2.7 --max-bandwidth 1Gbit",
                    "ibrelay limit --host nqn.2014-08.org.example:node7 --max-rate 5000",
                    "ibrelay limit", "ibrelay limit --client 192.0.2.7 --clear"},
       .options = {{.name = "--client",
                    .placeholder = "SUBNET",
                    .help = "The client with this address, or each client in this subnet"},
                   {.name = "--host", .placeholder = "NQN", .help = "The NVMe host with this NQN"},
                   {.name = "--route",
                    .placeholder = "NAME",
                    .help = "Only on this route [all routes together]"},
                   {.name = "--max-bandwidth",
                    .placeholder = "BANDWIDTH",
                    .help = "The most bandwidth, such as 500MiB or 10Gbit, or off"},
                   {.name = "--max-rate",
                    .placeholder = "N",
                    .help = "The most messages or commands in a second, or off"},
                   {.name = "--clear",
                    .help = "Remove these clients' limits, or with no client, all limits"}}},
      run_limit);
}

}  // namespace ibrelay::cli
