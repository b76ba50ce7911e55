#include "worker/rate_limit/pacer.hpp"

#include <algorithm>
#include <utility>

namespace ibrelay::worker {
namespace {

constexpr os::Duration overdue_check_interval = std::chrono::milliseconds(250);

bool is_overdue(const Demand& demand, os::TimePoint now) {
  return now - demand.since >= Pacer::longest_wait - overdue_check_interval;
}

}  // namespace

void Pacer::assign(PacedTask& task, std::shared_ptr<RateClass> rate_class) {
  if (RateClass* const old = task.class_.get()) {
    --tasks_;
    // If this task was first in the queue, the next one inherits its grant.
    if (task.spare_node_.empty()) {
      old->waiting_.erase(task.node_);
      if (old->waiting_.empty()) {
        std::erase(classes_, old);
        std::ranges::make_heap(classes_, begins_later);
      }
    }
  }
  task.class_ = std::move(rate_class);
  if (!task.class_) return;
  task.spare_node_ = {&task};
  task.node_ = task.spare_node_.begin();
  task.granted_ = 0;
  task.is_charging_ = false;
  // Room for every task is made now, so that no message needs an allocation.
  if (++tasks_ > overdue_.capacity()) {
    classes_.reserve(2 * tasks_);
    overdue_.reserve(2 * tasks_);
  }
}

std::uint32_t Pacer::ask(PacedTask& task, Demand demand, os::TimePoint now) {
  if (task.granted_ != 0) return std::min(std::exchange(task.granted_, 0), demand.count);
  RateClass& rate_class = *task.class_;
  const bool was_waiting = task.spare_node_.empty();
  if (demand.since == os::never) demand.since = was_waiting ? task.demand_.since : now;
  task.demand_ = demand;
  if (is_overdue(demand, now)) {
    task.demand_.since = now;
    task.counters_.overdue.add(1);
    return 1;
  }
  if (was_waiting) return 0;

  if (rate_class.waiting_.empty()) {
    rate_class.next_ = take_tokens(rate_class.limits_, demand, now);
    if (rate_class.next_.begins <= now) return rate_class.next_.count;
    schedule(rate_class);
  }
  rate_class.waiting_.splice(rate_class.waiting_.end(), task.spare_node_);
  task.counters_.waits.add(1);
  return 0;
}

std::uint32_t Pacer::ask_for_credits(PacedTask& task, const Traffic& traffic, Side from,
                                     std::uint32_t wanted, os::TimePoint now) {
  const std::uint64_t received = traffic.received.get();
  if (received == 0) return wanted;
  const auto bytes = static_cast<double>(traffic.bytes.get());
  if (!std::exchange(task.is_charging_, true)) {
    // A new limit charges only for the messages that still hold a slot.
    const std::uint64_t confirmed = traffic.confirmed.get();
    task.charged_messages_ = confirmed - std::min<std::uint64_t>(confirmed, wanted);
    task.charged_bytes_ =
        bytes * static_cast<double>(task.charged_messages_) / static_cast<double>(received);
  }
  const std::uint64_t uncharged = received - task.charged_messages_;
  if (uncharged == 0) return wanted;
  Demand demand{static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, uncharged))};
  demand.bytes[from] = std::max(bytes - task.charged_bytes_, 0.0) / static_cast<double>(uncharged);
  const std::uint32_t count = ask(task, demand, now);
  task.charged_messages_ += count;
  task.charged_bytes_ += count * demand.bytes[from];
  return count;
}

os::TimePoint Pacer::turn(os::TimePoint now) {
  constexpr std::size_t most_in_one_turn = 64;
  for (std::size_t served = 0; served < most_in_one_turn; ++served) {
    if (classes_.empty() || classes_.front()->next_.begins > now) break;
    serve_first(now);
  }
  if (now >= next_overdue_check_) resume_overdue(now);
  if (classes_.empty()) return os::never;
  return std::min(classes_.front()->next_.begins, next_overdue_check_);
}

void Pacer::schedule(RateClass& rate_class) {
  classes_.push_back(&rate_class);
  std::ranges::push_heap(classes_, begins_later);
}

void Pacer::serve_first(os::TimePoint now) {
  std::ranges::pop_heap(classes_, begins_later);
  RateClass& rate_class = *classes_.back();
  classes_.pop_back();
  PacedTask& task = *rate_class.waiting_.front();
  task.spare_node_.splice(task.spare_node_.end(), rate_class.waiting_, task.node_);
  task.granted_ = rate_class.next_.count;
  if (!rate_class.waiting_.empty()) {
    rate_class.next_ = take_tokens(rate_class.limits_, rate_class.waiting_.front()->demand_, now);
    schedule(rate_class);
  }
  task.resume_();
}

void Pacer::resume_overdue(os::TimePoint now) {
  next_overdue_check_ = now + overdue_check_interval;
  overdue_.clear();
  for (const RateClass* rate_class : classes_) {
    for (PacedTask* task : rate_class->waiting_) {
      if (is_overdue(task->demand_, now)) overdue_.push_back(task);
    }
  }
  for (const PacedTask* task : overdue_) task->resume_();
}

}  // namespace ibrelay::worker
