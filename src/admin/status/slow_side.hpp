#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// The counters of one route or connection whose growth shows that traffic had to wait.
struct WaitCounters {
  std::uint64_t client_window_full = 0;
  std::uint64_t server_window_full = 0;
  std::uint64_t throttle_waits = 0;
  std::uint64_t staging_waits = 0;
};

/// Decides which side is slow. It must be given the merged status, because a route's connections
/// may be spread over several engines. Any thread may call it.
class SlowSideDetector {
 public:
  /// Sets `slow_side` in each route, connection and storage client, to "none", "client", "server",
  /// "both", "limit", "staging" or "unknown".
  ///
  /// A wait is often over before a sample can see it, so the counters are compared with those of
  /// an earlier call, 0.4 to 10 s ago. `slow_side_seconds` is that interval for the routes. If
  /// there was no such call, it is 0, and only what is blocked at this moment counts.
  void annotate(Json& status);

 private:
  struct Sample {
    double uptime_seconds = 0;
    /// By a route's name or a connection's id.
    std::map<std::string, WaitCounters> counters;
  };
  /// Two samples are kept, so that one is old enough however often callers ask.
  struct History {
    std::optional<Sample> older;
    std::optional<Sample> newer;
  };

  /// Returns the interval over which the counters were compared.
  static double annotate_list(Json& list, const char* key, double now, History& history);

  std::mutex mutex_;
  History routes_;
  /// Separate from the routes' history, because only some statuses list the connections.
  History connections_;
};

}  // namespace ibrelay::admin
