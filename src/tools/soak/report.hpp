#pragma once

#include <deque>
#include <map>
#include <string>

#include "tools/soak/ledger.hpp"

namespace ibrelay::soak {

struct Report {
  /// The events that were completed on one data path.
  struct Events {
    std::uint64_t reloads = 0;
    std::uint64_t upgrades = 0;
    std::uint64_t kills = 0;
    /// The longest time from a kill until every route could be used again.
    os::Duration slowest_recovery{};
    /// The data path that each worker really used, such as "mlx5_0:1 on verbs".
    std::set<std::string> workers;
  };

  os::Duration elapsed{};
  std::map<DataPath, Events> events;
  TotalsByRoute totals;
  /// How often an engine did not respond to its supervisor for a while.
  std::uint64_t stalls = 0;
  /// What the soak was doing when it ended.
  std::string step;
  /// The first failure, if there was one.
  std::string failure;
  /// The signal that ended the soak early, or 0.
  int signal = 0;
  /// The last lines that the relay and the peers printed.
  std::deque<std::string> log;
};

/// Says what the soak will run, and what it must leave out on this host.
std::string to_text(const Settings& settings);
/// The counts and the verdict.
std::string to_text(const Report& report);

}  // namespace ibrelay::soak
