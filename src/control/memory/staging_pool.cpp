#include "control/memory/staging_pool.hpp"

namespace ibrelay::control {

void StagingPool::join(StagingLease& lease) {
  auto queue = std::ranges::find(queues_, &lease.route(), &RouteQueue::route);
  if (queue == queues_.end()) queue = queues_.insert(queue, {.route = &lease.route()});
  queue->waiting.push_back(&lease);
  ++leases_;
  serve();
  if (!timer_.is_set()) timer_.after(turn, [this] { review(); });
}

void StagingPool::leave(StagingLease& lease) {
  const auto queue = std::ranges::find(queues_, &lease.route(), &RouteQueue::route);
  leases_ -= std::erase(queue->waiting, &lease) + std::erase(queue->holding, &lease);
  if (queue->waiting.empty() && queue->holding.empty()) queues_.erase(queue);
}

StagingLease::PoolState StagingPool::state_for(const RouteQueue& queue,
                                               const Budget& budget) const {
  const Budget::Staging staging = budget.staging_for(*queue.route);
  std::uint64_t share = (staging.room + queue.route->memory.leased_staging) /
                        (queue.waiting.size() + queue.holding.size());
  if (!staging.is_own_limit) {
    const std::uint64_t among_all = (staging.room + budget.leased_staging()) / leases_;
    // What a route has reserved is not for the others to share.
    share = queue.route->settings->memory_reserve ? std::max(share, among_all) : among_all;
  }
  return {staging.room, share, !queue.waiting.empty(), staging.starves_new_clients};
}

void StagingPool::serve() {
  for (;;) {
    const Budget budget = admission_.budget();
    RouteQueue* next = nullptr;
    for (RouteQueue& queue : queues_) {
      if (queue.waiting.empty()) continue;
      const StagingLease& first = *queue.waiting.front();
      if (first.least() > budget.staging_for(*queue.route).room) continue;
      if (next == nullptr || first.waiting_since() < next->waiting.front()->waiting_since()) {
        next = &queue;
      }
    }
    if (next == nullptr) return;
    next->holding.push_back(next->waiting.front());
    next->waiting.erase(next->waiting.begin());
    next->holding.back()->grant_from(state_for(*next, budget));
  }
}

void StagingPool::review() {
  serve();
  const Budget budget = admission_.budget();
  const bool some_route_waits = std::ranges::any_of(queues_, [&](const RouteQueue& queue) {
    return !queue.waiting.empty() && !budget.staging_for(*queue.route).is_own_limit;
  });
  for (const RouteQueue& queue : queues_) {
    StagingLease::PoolState pool = state_for(queue, budget);
    const Route::Memory& memory = queue.route->memory;
    // What is set aside for one route would be of no use to another.
    pool.is_scarce |= some_route_waits && memory.leased_staging > memory.largest_lease &&
                      memory.used.memory > queue.route->settings->memory_reserve.value_or(0);
    for (StagingLease* lease : queue.holding) lease->review(pool);
  }
  if (!queues_.empty()) timer_.after(turn, [this] { review(); });
}

}  // namespace ibrelay::control
