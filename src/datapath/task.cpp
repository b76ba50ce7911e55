#include "datapath/task.hpp"

namespace ibrelay::datapath {

void Task::report(Event event) const {
  context_->responses.send(Report{connection_, std::move(event)});
}

void Task::report_fault(Fault fault) {
  const Reported now = fault.is_flush() ? Reported::flush : Reported::cause;
  if (now <= reported_[fault.side]) return;
  reported_[fault.side] = now;
  report(fault);
}

}  // namespace ibrelay::datapath
