#include "engine/task.hpp"

namespace ibrelay::engine {

void Task::report(News news) const { bench_->responses.send(Report{connection_, std::move(news)}); }

void Task::report_fault(Fault fault) {
  const Reported now = fault.is_flush() ? Reported::flush : Reported::cause;
  if (now <= reported_[fault.side]) return;
  reported_[fault.side] = now;
  report(fault);
}

}  // namespace ibrelay::engine
