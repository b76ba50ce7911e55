#pragma once

#include "kinds/staged/task/transactions.hpp"
#include "worker/common/ring.hpp"
#include "worker/rate_limit/rate_limit.hpp"

namespace ibrelay::worker {

/// The requests that wait under a rate limit. They keep their slots meanwhile, as they would at a
/// slow server, so the client never finds a receive missing.
class ThrottleQueue {
 public:
  explicit ThrottleQueue(std::uint32_t max_requests) : requests_(max_requests) {}

  void push(Transaction& first) { requests_.push(&first); }
  [[nodiscard]] bool empty() const { return requests_.empty(); }
  Transaction& pop() { return *requests_.pop(); }

  /// The next request is charged the full length of its buffers, however much the server fills.
  [[nodiscard]] Demand next_demand() const {
    const Transaction* const first = requests_.front();
    Demand demand{.since = os::TimePoint(std::chrono::microseconds(first->arrived.get()))};
    for (const Transaction* each = first; each != nullptr; each = each->partner) {
      demand.bytes.client += each->length;
      for (const protocols::Region& region : each->regions()) {
        demand.bytes[region.pull ? Side::client : Side::server] += region.length;
      }
    }
    return demand;
  }

 private:
  Ring<Transaction*> requests_;
};

}  // namespace ibrelay::worker
