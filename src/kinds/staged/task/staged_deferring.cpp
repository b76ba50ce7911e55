// The part of StagedConnection in which requests wait for their client's share. They keep their
// slots meanwhile, as they do at the server, so the client never finds a receive missing.

#include "kinds/staged/task/staged_connection.hpp"

namespace ibrelay::worker {
namespace {

/// A request counts with all the memory that it names, whether or not the server fills it.
Demand demand_of(const Transaction& first) {
  Demand demand{.since = os::TimePoint(std::chrono::microseconds(first.arrived.get()))};
  for (const Transaction* each = &first; each != nullptr; each = each->partner) {
    demand.bytes.client += each->length;
    for (const protocols::Region& region : each->regions()) {
      demand.bytes[region.pull ? Side::client : Side::server] += region.length;
    }
  }
  return demand;
}

}  // namespace

[[gnu::noinline]] void StagedConnection::admit_deferred() {
  now_ = context().batch_time();
  while (!deferred_.empty() && !halted() && allowance(demand_of(*deferred_.front())) != 0) {
    admit_in_its_turn(*deferred_.pop());
  }
}

}  // namespace ibrelay::worker
