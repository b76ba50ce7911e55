#include "supervisor/retirement_plan.hpp"

#include <algorithm>
#include <utility>

namespace ibrelay::supervisor {

void RetirementPlan::schedule(const std::vector<EngineId>& engines, os::TimePoint now,
                              os::Duration deadline) {
  std::int64_t place = 0;
  for (const EngineId engine : engines) {
    const os::TimePoint end = now + deadline * ++place / std::ssize(engines);
    if (Slot& slot = slots_[engine]; end < slot.end) slot = {end};
  }
}

std::vector<RetirementPlan::Order> RetirementPlan::take_due(os::TimePoint now) {
  std::vector<Order> orders;
  for (auto& [engine, slot] : slots_) {
    if (!std::exchange(slot.ordered, true)) {
      orders.push_back({engine, std::max(slot.end, now) - now});
    }
    if (slot.end > now) break;
  }
  return orders;
}

}  // namespace ibrelay::supervisor
