#include "supervisor/retirement_plan.hpp"

#include <algorithm>
#include <utility>

namespace ibrelay::supervisor {

void RetirementPlan::schedule(const std::vector<EngineId>& engines, os::TimePoint now,
                              os::Duration deadline) {
  std::int64_t place = 0;
  for (const EngineId engine : engines) {
    const os::TimePoint end = now + deadline * ++place / std::ssize(engines);
    if (Turn& turn = turns_[engine]; end < turn.end) turn = {end};
  }
}

std::vector<RetirementPlan::Order> RetirementPlan::take_due(os::TimePoint now) {
  std::vector<Order> orders;
  for (auto& [engine, turn] : turns_) {
    if (!std::exchange(turn.ordered, true)) {
      orders.push_back({engine, std::max(turn.end, now) - now});
    }
    if (turn.end > now) break;
  }
  return orders;
}

}  // namespace ibrelay::supervisor
