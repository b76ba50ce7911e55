#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/remote.hpp"
#include "config/node.hpp"

namespace ibrelay::cli {
namespace {

using Remaining = admin::Aggregated<std::uint64_t>;

Remaining await_change(const admin::Client& relay, const admin::Selection& selection,
                       const Remaining& before) {
  try {
    for (;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      Remaining now = relay.remaining(selection);
      if (now.value < before.value || now.unresponsive != before.unresponsive) return now;
    }
  } catch (const admin::NoRelay&) {
    fmt::print("the relay has stopped\n");
    return {};
  }
}

/// Whether the route's clients may move from one backend to another. Status does not show that.
bool is_clustered(const config::Node& settings, const std::string& name) {
  const auto value_of = [](const config::Node& map, std::string_view key) {
    return map.find(key) != nullptr ? map.find(key)->text : "";
  };
  return std::ranges::any_of(settings.find("routes")->children, [&](const config::Node& route) {
    return value_of(route, "name") == name && value_of(route, "clustered") == "true";
  });
}

/// Says on which routes a drained backend's clients have no other backend to go to.
void warn_of_waiting_clients(const admin::Client& relay, const admin::Selection& selection) {
  std::optional<config::Node> settings;
  const auto status = relay.status(/*with_connections=*/false);
  for (const admin::Json& route : status->at("routes")) {
    const std::string name = route.at("name");
    const bool is_nfs = route.at("protocol") == "nfs";
    if (!is_nfs && route.at("protocol") != "iser") continue;
    if (!selection.route.empty() && selection.route != name) continue;
    bool has_backend = false;
    bool has_other = false;
    for (const admin::Json& backend : route.at("backends")) {
      has_backend |= backend.at("name") == selection.backend;
      has_other |= backend.at("draining") == false && backend.at("removed") == false;
    }
    if (!has_backend) continue;
    if (has_other && !settings) {
      config::Problems none;
      settings = config::parse_yaml(relay.settings().yaml, {}, none);
    }
    if (has_other && is_clustered(*settings, name)) continue;
    fmt::print(
        "route {}: the clients of backend {} cannot move to another; once disconnected, {}\n", name,
        selection.backend,
        is_nfs ? "their NFS mounts will wait until you resume it"
               : "their iSER sessions will wait, and fail after their replacement_timeout");
  }
}

int run_drain(const admin::Client& relay, const Arguments& arguments) {
  const admin::Selection selection = read_selection(arguments);
  Remaining left =
      relay.drain(selection, arguments.duration("--deadline", {}, admin::max_deadline));
  // A frozen engine would hold up the questions that the warning needs.
  if (!selection.backend.empty() && left.unresponsive.empty()) {
    warn_of_waiting_clients(relay, selection);
  }
  for (;;) {
    const bool all_counted = left.unresponsive.empty();
    fmt::print("draining {}: {} connection{} left{}\n", describe(selection), left.value,
               left.value == 1 ? "" : "s", all_counted ? "" : " in the engines that respond");
    warn_of_unresponsive(left.unresponsive);
    if ((left.value == 0 && all_counted) || !arguments.has("--wait")) return exit_success;
    std::fflush(stdout);
    left = await_change(relay, selection, left);
  }
}

}  // namespace

Command drain_command() {
  std::vector<Option> options = selection_options();
  options.push_back({.name = "--deadline",
                     .placeholder = "DURATION",
                     .help = "Close the rest within this time, one client after another"});
  options.push_back({.name = "--wait", .help = "Return only when no connection is left"});
  return remote_command(
      {.name = "drain",
       .summary = "Stop new connections to a route or a backend, from a client, or to everything",
       .examples = {"ibrelay drain --backend one", "ibrelay drain --route disks --wait",
                    "ibrelay drain --deadline 5m --wait"},
       .options = options},
      run_drain);
}

}  // namespace ibrelay::cli
