#include "worker/task.hpp"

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
  return is_paced_ ? context_->pacer.ask(*paced_, demand, context_->clock->now()) : demand.count;
}

std::uint32_t Task::credit_allowance(const Traffic& traffic, Side from, std::uint32_t wanted) {
  if (!is_paced_) return wanted;
  return context_->pacer.ask_for_credits(*paced_, traffic, from, wanted, context_->clock->now());
}

[[gnu::cold, gnu::noinline]] void Task::stop_with(Fault fault) {
  stop_posting();
  report_fault(fault);
}

void Task::set_rate_class(std::shared_ptr<RateClass> rate_class) {
  is_paced_ = rate_class != nullptr;
  context_->pacer.assign(*paced_, std::move(rate_class));
}

}  // namespace ibrelay::worker
