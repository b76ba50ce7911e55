#include "admin/status/slow_side.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

namespace ibrelay::admin {
namespace {

/// Just below the half second between the two samples of `ibrelay status`.
constexpr double min_interval_seconds = 0.4;
/// Waits that may be older than this say nothing about the present.
constexpr double max_interval_seconds = 10;
constexpr double stalled_command_seconds = 1;

WaitCounters wait_counters_of(const Json& entry) {
  return {entry.at("from_client").at("window_full"), entry.at("from_server").at("window_full"),
          entry.at("throttle").at("waits"), entry.at("staging").at("waits")};
}

/// Names what the oldest command waits for, or "none" unless it has stalled.
std::string_view stalled_side(const Json& entry) {
  if (!entry.contains("commands")) return "none";
  const Json& oldest = entry.at("commands").at("oldest");
  if (oldest.at("seconds") < stalled_command_seconds) return "none";
  if (oldest.at("at") == "waiting") return "staging";
  return oldest.at("at") == "server" ? "server" : "client";
}

std::string_view slow_side_of(const Json& entry, const WaitCounters& now,
                              const WaitCounters& before) {
  const std::string_view stalled = stalled_side(entry);
  // A stalled peer matters more than a rate limit that its commands passed on the way.
  if (stalled == "server" || stalled == "client") return stalled;
  if (now.throttle_waits > before.throttle_waits) return "limit";
  if (stalled == "staging") return stalled;
  // A sender runs out of credit when the opposite side takes its messages too slowly.
  const bool client_waited = entry.at("from_client").at("blocked") != 0 ||
                             now.client_window_full > before.client_window_full;
  const bool server_waited = entry.at("from_server").at("blocked") != 0 ||
                             now.server_window_full > before.server_window_full;
  if (client_waited) return server_waited ? "both" : "server";
  if (server_waited) return "client";
  return now.staging_waits > before.staging_waits ? "staging" : "none";
}

/// A single sample cannot tell a slow peer from a rate limit, which also withholds credit. So the
/// answer is "unknown" if it depends on whether the limit's waits are recent.
std::string_view slow_side_of_one_sample(const Json& entry, const WaitCounters& now) {
  WaitCounters unthrottled = now;
  unthrottled.throttle_waits = 0;
  const std::string_view side = slow_side_of(entry, now, now);
  return side == "none" || side == slow_side_of(entry, now, unthrottled) ? side : "unknown";
}

}  // namespace

void SlowSideDetector::annotate(Json& status) {
  const double now = status.at("uptime_seconds");
  const std::scoped_lock lock(mutex_);
  status["slow_side_seconds"] = annotate_list(status.at("routes"), "name", now, routes_);
  if (status.contains("connections")) annotate_list(status["connections"], "id", now, connections_);
  for (Json& client : status.at("storage_clients")) client["slow_side"] = stalled_side(client);
}

double SlowSideDetector::annotate_list(Json& list, const char* key, double now, History& history) {
  const bool saves = !history.newer || now - history.newer->uptime_seconds >= min_interval_seconds;
  const std::optional<Sample>& baseline = saves ? history.newer : history.older;
  const double interval = baseline ? now - baseline->uptime_seconds : 0;
  const bool is_recent = interval > 0 && interval <= max_interval_seconds;
  Sample sample{now};
  for (Json& entry : list) {
    const std::string name = entry.at(key).dump(-1, ' ', false, Json::error_handler_t::replace);
    const WaitCounters& counters = sample.counters[name] = wait_counters_of(entry);
    if (baseline && is_recent) {
      // The counters of an entry that is new have grown from zero.
      const auto before = baseline->counters.find(name);
      entry["slow_side"] = slow_side_of(
          entry, counters, before != baseline->counters.end() ? before->second : WaitCounters());
    } else {
      entry["slow_side"] = slow_side_of_one_sample(entry, counters);
    }
  }
  if (saves) history.older = std::exchange(history.newer, std::move(sample));
  return is_recent ? std::round(interval * 1000) / 1000 : 0;
}

}  // namespace ibrelay::admin
