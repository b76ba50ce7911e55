#include "worker/rate_limit/pacer.hpp"

#include <algorithm>

#include "worker/task.hpp"

namespace ibrelay::worker {
namespace {

constexpr os::Duration overdue_check_interval = std::chrono::milliseconds(250);

bool is_overdue(const Demand& demand, os::TimePoint now) {
  return now - demand.since >= Pacer::longest_wait - overdue_check_interval;
}

}  // namespace

void Pacer::assign(Task& task, Gate& gate, std::shared_ptr<Account> account) {
  if (Account* const old = gate.account_.get()) {
    --tasks_;
    // The next in line inherits what was paid.
    if (gate.spare_node_.empty()) {
      old->waiting_.erase(gate.node_);
      if (old->waiting_.empty()) {
        std::erase(accounts_, old);
        std::ranges::make_heap(accounts_, begins_later);
      }
    }
  }
  gate.account_ = std::move(account);
  if (!gate.account_) return;
  gate.task_ = &task;
  gate.spare_node_ = {&gate};
  gate.node_ = gate.spare_node_.begin();
  gate.granted_ = 0;
  gate.has_paid_ = false;
  // So that no message needs an allocation.
  if (++tasks_ > overdue_.capacity()) {
    accounts_.reserve(2 * tasks_);
    overdue_.reserve(2 * tasks_);
  }
}

std::uint32_t Pacer::ask(Gate& gate, Demand demand, os::TimePoint now) {
  if (gate.granted_ != 0) return std::min(std::exchange(gate.granted_, 0), demand.count);
  Account& account = *gate.account_;
  const bool was_waiting = gate.spare_node_.empty();
  if (demand.since == os::never) demand.since = was_waiting ? gate.demand_.since : now;
  gate.demand_ = demand;
  if (is_overdue(demand, now)) {
    gate.demand_.since = now;
    gate.counters_.overdue.add(1);
    return 1;
  }
  if (was_waiting) return 0;

  if (account.waiting_.empty()) {
    account.next_ = reserve(account.tolls_, demand, crowding_.price(), now);
    if (account.next_.begins <= now) {
      crowding_.note_passed(account.next_.count, account.client_, now);
      return account.next_.count;
    }
    schedule(account);
  }
  account.waiting_.splice(account.waiting_.end(), gate.spare_node_);
  gate.counters_.waits.add(1);
  return 0;
}

std::uint32_t Pacer::ask_for_credits(Gate& gate, const Traffic& traffic, Side from,
                                     std::uint32_t wanted, os::TimePoint now) {
  const std::uint64_t received = traffic.received.get();
  if (received == 0) return wanted;
  const auto bytes = static_cast<double>(traffic.bytes.get());
  if (!std::exchange(gate.has_paid_, true)) {
    // Only the messages that still hold a slot are owed for.
    const std::uint64_t confirmed = traffic.confirmed.get();
    gate.paid_messages_ = confirmed - std::min<std::uint64_t>(confirmed, wanted);
    gate.paid_bytes_ =
        bytes * static_cast<double>(gate.paid_messages_) / static_cast<double>(received);
  }
  const std::uint64_t owed = received - gate.paid_messages_;
  if (owed == 0) return wanted;
  Demand demand{static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, owed))};
  demand.bytes[from] = std::max(bytes - gate.paid_bytes_, 0.0) / static_cast<double>(owed);
  const std::uint32_t count = ask(gate, demand, now);
  gate.paid_messages_ += count;
  gate.paid_bytes_ += count * demand.bytes[from];
  return count;
}

os::TimePoint Pacer::turn(std::uint64_t completions, os::TimePoint now) {
  crowding_.note_turn(completions - std::exchange(completions_, completions), now);
  for (std::size_t served = 0; served < batch_size; ++served) {
    if (accounts_.empty() || accounts_.front()->next_.begins > now) break;
    serve_first(now);
  }
  if (now >= next_overdue_check_) flush_overdue(now);
  if (accounts_.empty()) return os::never;
  return std::min(accounts_.front()->next_.begins, next_overdue_check_);
}

void Pacer::schedule(Account& account) {
  accounts_.push_back(&account);
  std::ranges::push_heap(accounts_, begins_later);
}

void Pacer::serve_first(os::TimePoint now) {
  std::ranges::pop_heap(accounts_, begins_later);
  Account& account = *accounts_.back();
  accounts_.pop_back();
  Gate& gate = *account.waiting_.front();
  gate.spare_node_.splice(gate.spare_node_.end(), account.waiting_, gate.node_);
  gate.granted_ = account.next_.count;
  crowding_.note_passed(gate.granted_, account.client_, now);
  if (!account.waiting_.empty()) {
    account.next_ =
        reserve(account.tolls_, account.waiting_.front()->demand_, crowding_.price(), now);
    schedule(account);
  }
  gate.task_->flush();
}

void Pacer::flush_overdue(os::TimePoint now) {
  next_overdue_check_ = now + overdue_check_interval;
  overdue_.clear();
  for (const Account* account : accounts_) {
    for (const Gate* gate : account->waiting_) {
      if (is_overdue(gate->demand_, now)) overdue_.push_back(gate->task_);
    }
  }
  for (Task* task : overdue_) task->flush();
}

}  // namespace ibrelay::worker
