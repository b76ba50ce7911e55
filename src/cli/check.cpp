#include <fmt/format.h>

#include <array>
#include <cmath>

#include "admin/views/config_schema.hpp"
#include "cli/check_diff.hpp"
#include "cli/command.hpp"
#include "cli/settings.hpp"
#include "config/load.hpp"
#include "config/source_rules.hpp"
#include "control/routing/capacity.hpp"
#include "control/routing/route_kind.hpp"

namespace ibrelay::cli {
namespace {

using control::Cost;

constexpr std::uint64_t max_clients = 100'000;
constexpr std::uint64_t max_connections_each = 1024;

/// Writes a size rounded up, so that a limit set to this figure is enough.
std::string rough_size(std::uint64_t bytes) {
  constexpr std::array names{"KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  auto size = static_cast<double>(bytes) / 1024;
  for (; size >= 1024 && unit + 1 < names.size(); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", std::ceil(size * 10) / 10, names[unit]);
}

void print_fit(const config::Route& route, Cost limits) {
  const Cost each = control::cost_per_client(route);
  const std::string cost =
      fmt::format("memory {}, memlock {}", rough_size(each.memory), rough_size(each.locked));
  if (!has_listener(route)) {
    fmt::print("# route {}: the {} takes {}\n", route.name,
               control::kind_of(route).wording().sessions, cost);
    return;
  }
  const control::Fit room = control::fit(route, limits);
  fmt::print("# route {}: {} {} fit{}, limited by {}; a client takes {}\n", route.name,
             room.connections, control::kind_of(route).wording().sessions,
             each.connections > 1 ? fmt::format(" ({} clients)", room.clients) : "",
             room.limited_by, cost);
  if (const std::uint64_t more = control::kind_of(route).lease_sizes(route).per_connection) {
    fmt::print("#   a busy connection borrows up to {} more, as far as there is room\n",
               rough_size(more));
  }
}

/// Prints the addresses that `source` names and this machine lacks. Returns whether it has them
/// all.
bool print_missing_sources(const config::Route& route) {
  const std::vector<Address> own = config::interface_addresses();
  bool has_all = true;
  for (const config::SourceRule& rule : route.source_rules) {
    const std::vector<Address> missing = config::missing_addresses(rule, own);
    if (missing.empty()) continue;
    fmt::print("# route {}: this machine lacks {}, so the clients mapped there would be rejected\n",
               route.name, config::list_briefly(missing));
    has_all = false;
  }
  return has_all;
}

/// Prints what this many clients need, each with so many connections or NVMe controllers.
/// Returns whether they fit.
bool print_needs(const config::Config& config, std::uint64_t clients, std::uint64_t each,
                 Cost limits) {
  const auto each_on = [each](const config::Route& route) {
    return uses_sockets(route) ? 1 : each;
  };
  Cost total;
  std::vector<std::string> shortages;
  for (const config::Route& route : config.routes) {
    const Cost one = control::cost_per_client(route);
    const std::uint64_t count = has_listener(route) ? clients * each_on(route) : 1;
    // This check also keeps the sum from overflowing.
    if (one.locked > ((std::uint64_t{1} << 60) - total.locked) / count) {
      throw UsageError("--clients: no machine holds so many");
    }
    Cost own = one * count + control::set_aside_for(route);
    if (route.memory_limit && own.memory > *route.memory_limit) {
      shortages.push_back(
          fmt::format("route {} needs a memory_limit of {}", route.name, rough_size(own.memory)));
    }
    own.memory = std::max(own.memory, route.memory_reserve.value_or(0));
    total = total + own;
  }
  fmt::print("#\n# {} clients{} need: memory {}, memlock {}, {} connections\n", clients,
             config.routes.size() > 1 ? " on every route" : "", rough_size(total.memory),
             rough_size(total.locked), total.connections);
  if (total.memory > limits.memory) {
    shortages.push_back(
        fmt::format("memory_limit is {}, which is too little", rough_size(limits.memory)));
  }
  if (total.locked > limits.locked) {
    shortages.push_back(fmt::format("this user's memlock limit is {}, which is too little",
                                    rough_size(limits.locked)));
  }
  if (total.open_files > limits.open_files) {
    shortages.push_back(fmt::format("this user's limit on open files is {} too low",
                                    total.open_files - limits.open_files));
  }
  if (total.mapped_connections() > limits.connections) {
    shortages.push_back(fmt::format("vm.max_map_count allows {} connections, which is too few",
                                    limits.connections));
  }
  for (const config::Route& route : config.routes) {
    const std::uint64_t per_client = control::cost_per_client(route).connections * each_on(route);
    const std::uint64_t needed = per_client * clients;
    if (route.max_connections_per_client && *route.max_connections_per_client < per_client) {
      shortages.push_back(
          fmt::format("route {} needs a max_connections_per_client of {}", route.name, per_client));
    }
    if (route.max_connections && *route.max_connections < needed) {
      shortages.push_back(
          fmt::format("route {} needs a max_connections of {}", route.name, needed));
    }
  }
  for (const std::string& shortage : shortages) fmt::print("#   {}\n", shortage);
  return shortages.empty();
}

int run_check(const Arguments& arguments) {
  if (arguments.has("--diff")) return print_reload_changes(arguments);
  if (arguments.has("--schema")) {
    fmt::print("{}", admin::configuration_schema());
    return exit_success;
  }
  const auto clients = arguments.number("--clients", 1, max_clients);
  const auto each = arguments.number("--connections-each", 1, max_connections_each);
  if (each && !clients) throw UsageError("--connections-each needs --clients");
  const config::Config config = config::read(read_source(arguments));
  const os::Host host = os::Host::probe();
  const Cost limits = control::limits_of(config, host);

  fmt::print("{}\n# On this machine, memory_limit is {} and this user's memlock limit is {}.\n",
             config::to_yaml(config), rough_size(limits.memory),
             host.memlock ? rough_size(*host.memlock) : "none");
  if (config.routes.size() > 1)
    fmt::print("# The routes share these; each count is for one alone.\n");
  const control::Reserves reserves(config, limits);
  for (const config::Route& route : config.routes) print_fit(route, reserves.left_for(route));
  bool fits = true;
  for (const config::Route& route : config.routes) fits &= print_missing_sources(route);
  fits &= !clients || print_needs(config, *clients, each.value_or(1), limits);

  // The file may be meant for another machine or user. So only its own limits make it invalid, and
  // those of this host are just reported.
  const os::Host unlimited{.memory = UINT64_MAX, .mappings = UINT64_MAX};
  if (const auto shortage = control::explain_shortage(config, unlimited); !shortage.empty()) {
    throw UsageError(shortage);
  }
  if (const auto shortage = control::explain_shortage(config, host); !shortage.empty()) {
    fmt::print("#\n# It would not start here: {}\n", shortage);
    fits = false;
  }
  if (!fits && arguments.has("--strict")) {
    throw std::runtime_error("it does not fit on this machine; the last lines above say why");
  }
  return exit_success;
}

}  // namespace

Command check_command() {
  return {
      .name = "check",
      .summary = "Check a configuration, and print its settings and how many connections fit",
      .examples = {"ibrelay check --config relay.yaml",
                   "ibrelay check --listen 192.0.2.1 --to 198.51.100.2 --protocol nvme-of "
                   "--allow 192.0.2.0/24 "
                   "--clients 500"},
      .options = settings_options(
          {{.name = "--clients",
            .placeholder = "N",
            .help = "Also print the memory and memlock that N clients "
                    "of each route need"},
           {.name = "--connections-each",
            .placeholder = "N",
            .help = "The connections that each of those opens, as with "
                    "nconnect; for NVMe, controllers (1)"},
           {.name = "--diff",
            .help = "Instead, say what a reload would change in the running "
                    "relay; with --config, if that were its file"},
           {.name = "--schema", .help = "Instead, print a JSON Schema of the file, for editors"},
           {.name = "--strict",
            .help = "Exit with 1 if those clients do not fit here, a "
                    "source is missing, or the relay would not start"}}),
      .run = run_check};
}

}  // namespace ibrelay::cli
