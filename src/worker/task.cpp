#include "worker/task.hpp"

#include "base/os/assert.hpp"

namespace ibrelay::worker {

[[gnu::noinline]] void Task::report(Event event) const {
  context_->responses.send(Report{connection_, std::move(event)});
}

void Task::report_fault(Fault fault) {
  const Reported now = fault.is_flush() ? Reported::flush : Reported::cause;
  if (now <= reported_[fault.side]) return;
  reported_[fault.side] = now;
  report(fault);
}

std::uint32_t Task::allowance(const Demand& demand) {
  return is_paced_ ? context_->pacer.ask(*gate_, demand, context_->clock->now()) : demand.count;
}

std::uint32_t Task::credit_allowance(const Traffic& traffic, Side from, std::uint32_t wanted) {
  if (!is_paced_) return wanted;
  return context_->pacer.ask_for_credits(*gate_, traffic, from, wanted, context_->clock->now());
}

void Task::note_step(Step step) {
  const auto bit = [](Step each) { return 1U << static_cast<unsigned>(each); };
  const auto taken = [&](Step each) { return (steps_taken_ & bit(each)) != 0; };
  IBRELAY_ASSERT(taken(Step::start) == (step != Step::start) && !taken(Step::release));
  IBRELAY_ASSERT(taken(Step::open) || step <= Step::open || step == Step::release);
  IBRELAY_ASSERT(!taken(Step::decline) || step == Step::release);
  IBRELAY_ASSERT(step == Step::release || taken(Step::leg_ending) == (step == Step::leg_ended));
  steps_taken_ = static_cast<std::uint16_t>(steps_taken_ | bit(step));
}

}  // namespace ibrelay::worker
