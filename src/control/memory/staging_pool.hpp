#pragma once

#include <list>

#include "control/memory/staging_lease.hpp"

namespace ibrelay::control {

/// Shares out the memory that admission has left as staging. Each route's requests are granted in
/// order, and its connections take turns while any is waiting. None waits for ever, because the
/// Budget keeps room for each route's largest lease, and a connection that does not return a
/// recalled lease in time is closed.
class StagingPool {
 public:
  /// How long a new lease is safe from recall, and how often leases are reviewed.
  static constexpr os::Duration turn = std::chrono::milliseconds(50);

  StagingPool(os::Timers& timers, const Admission& admission)
      : admission_(admission), timer_(timers) {}

  void join(StagingLease& lease);
  void leave(StagingLease& lease);
  /// Grants the waiting requests that there is room for.
  void serve();

 private:
  /// The leases of one route.
  struct RouteQueue {
    const Route* route;
    std::vector<StagingLease*> waiting;
    std::vector<StagingLease*> holding;
  };

  [[nodiscard]] StagingLease::PoolState state_for(const RouteQueue& queue,
                                                  const Budget& budget) const;
  void review();

  const Admission& admission_;
  std::list<RouteQueue> queues_;
  std::size_t leases_ = 0;
  os::Timer timer_;
};

}  // namespace ibrelay::control
