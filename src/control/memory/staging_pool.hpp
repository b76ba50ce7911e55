#pragma once

#include <list>

#include "control/memory/staging_lease.hpp"

namespace ibrelay::control {

/// Shares out the memory that admission has left as staging. Each route's connections are served
/// in the order of their asking, and take turns while any waits. None waits for ever, because the
/// Budget keeps room for each route's largest loan, and a loan that is demanded back is returned or
/// costs its connection.
class StagingPool {
 public:
  /// How long a loan is safe from recall, and how often loans are reviewed.
  static constexpr os::Duration turn = std::chrono::milliseconds(50);

  StagingPool(os::Timers& timers, const Admission& admission)
      : admission_(admission), timer_(timers) {}

  void join(StagingLease& lease);
  void leave(StagingLease& lease);
  /// Grants what there is room for.
  void serve();

 private:
  /// The borrowers of one route.
  struct RouteQueue {
    const Route* route;
    std::vector<StagingLease*> waiting;
    std::vector<StagingLease*> holding;
  };

  [[nodiscard]] StagingLease::PoolState state_for(const RouteQueue& queue, const Budget& budget) const;
  void review();

  const Admission& admission_;
  std::list<RouteQueue> queues_;
  std::size_t leases_ = 0;
  os::Timer timer_;
};

}  // namespace ibrelay::control
