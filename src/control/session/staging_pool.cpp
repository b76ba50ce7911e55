#include "control/session/staging_pool.hpp"

namespace ibrelay::control {

void StagingPool::join(StagingBorrower& borrower) {
  auto line = std::ranges::find(lines_, &borrower.route(), &Line::route);
  if (line == lines_.end()) line = lines_.insert(line, {.route = &borrower.route()});
  line->waiting.push_back(&borrower);
  ++borrowers_;
  serve();
  if (!timer_.is_set()) timer_.after(turn, [this] { review(); });
}

void StagingPool::leave(StagingBorrower& borrower) {
  const auto line = std::ranges::find(lines_, &borrower.route(), &Line::route);
  borrowers_ -= std::erase(line->waiting, &borrower) + std::erase(line->holding, &borrower);
  if (line->waiting.empty() && line->holding.empty()) lines_.erase(line);
}

StagingBorrower::Outlook StagingPool::outlook_of(const Line& line, const Budget& budget) const {
  const Budget::Staging staging = budget.staging_for(*line.route);
  std::uint64_t share = (staging.room + line.route->memory.lent_staging) /
                        (line.waiting.size() + line.holding.size());
  if (!staging.is_own_limit) {
    const std::uint64_t among_all = (staging.room + budget.lent_staging()) / borrowers_;
    // What a route has reserved is not for the others to share.
    share = line.route->settings->memory_reserve ? std::max(share, among_all) : among_all;
  }
  return {staging.room, share, !line.waiting.empty(), staging.crowds_out_clients};
}

void StagingPool::serve() {
  for (;;) {
    const Budget budget = admission_.budget();
    Line* next = nullptr;
    for (Line& line : lines_) {
      if (line.waiting.empty()) continue;
      const StagingBorrower& first = *line.waiting.front();
      if (first.least() > budget.staging_for(*line.route).room) continue;
      if (next == nullptr || first.waiting_since() < next->waiting.front()->waiting_since()) {
        next = &line;
      }
    }
    if (next == nullptr) return;
    next->holding.push_back(next->waiting.front());
    next->waiting.erase(next->waiting.begin());
    next->holding.back()->grant(outlook_of(*next, budget));
  }
}

void StagingPool::review() {
  serve();
  const Budget budget = admission_.budget();
  const bool some_route_waits = std::ranges::any_of(lines_, [&](const Line& line) {
    return !line.waiting.empty() && !budget.staging_for(*line.route).is_own_limit;
  });
  for (const Line& line : lines_) {
    StagingBorrower::Outlook outlook = outlook_of(line, budget);
    const Route::Memory& memory = line.route->memory;
    // What is set aside for one route would be of no use to another.
    outlook.is_scarce |= some_route_waits && memory.lent_staging > memory.largest_loan &&
                         memory.used.memory > line.route->settings->memory_reserve.value_or(0);
    for (StagingBorrower* borrower : line.holding) borrower->review(outlook);
  }
  if (!lines_.empty()) timer_.after(turn, [this] { review(); });
}

}  // namespace ibrelay::control
