#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/os/clock.hpp"

namespace ibrelay::supervisor {

/// Divides the time of `upgrade --deadline` among the old engines, the oldest first. An engine
/// spreads its own closes, but knows nothing of the others'. So only one closes at a time, and a
/// host with paths through several engines does not lose them together.
class RetirementPlan {
 public:
  /// Ids rise with each engine that starts.
  using EngineId = std::uint64_t;
  struct Order {
    EngineId engine = 0;
    /// The engine is to close its connections within this time.
    os::Duration deadline{};

    bool operator==(const Order&) const = default;
  };

  /// `engines` are all the old ones, oldest first. No engine's earlier deadline is extended.
  void schedule(const std::vector<EngineId>& engines, os::TimePoint now, os::Duration deadline);
  /// Forgets an engine that has ended, which lets the next one begin.
  void remove(EngineId engine) { slots_.erase(engine); }
  /// Returns the orders that have become due, each once.
  std::vector<Order> take_due(os::TimePoint now);

 private:
  struct Slot {
    os::TimePoint end = os::never;
    bool ordered = false;
  };

  std::map<EngineId, Slot> slots_;
};

}  // namespace ibrelay::supervisor
