#pragma once

#include <list>
#include <memory>
#include <vector>

#include "worker/common/counters.hpp"
#include "worker/rate_limit/crowding.hpp"
#include "worker/rate_limit/rate_limit.hpp"

namespace ibrelay::worker {

class Task;
class Gate;

/// The tasks of one client on one worker, which pay the same tolls and take turns. The control
/// thread makes it, and from then on only that worker uses it.
class Account {
 public:
  Account(std::uint64_t client, std::vector<Toll> tolls)
      : client_(client), tolls_(std::move(tolls)) {}

 private:
  friend class Pacer;

  std::uint64_t client_;
  std::vector<Toll> tolls_;
  std::list<Gate*> waiting_;
  /// What has been paid for the first that waits.
  Reservation next_;
};

/// A task's standing with its worker's pacer.
class Gate {
 public:
  [[nodiscard]] const ThrottleCounters& counters() const { return counters_; }

 private:
  friend class Pacer;

  std::shared_ptr<Account> account_;
  Task* task_ = nullptr;
  /// Its node of the account's list, which is kept here while it does not wait.
  std::list<Gate*> spare_node_;
  std::list<Gate*>::iterator node_;
  Demand demand_;
  std::uint32_t granted_ = 0;
  /// For credits: the arrivals that have been paid for, once `has_paid_`.
  bool has_paid_ = false;
  std::uint64_t paid_messages_ = 0;
  double paid_bytes_ = 0;
  ThrottleCounters counters_;
};

/// Makes a worker's tasks wait for their share. A task asks from its flush(), and if it gets
/// nothing, it is flushed again when its turn has come.
class Pacer {
 public:
  /// Nothing waits longer, whatever the limit. Peers' timeouts and leases start at 5 s.
  static constexpr os::Duration longest_wait = std::chrono::seconds(4);

  /// Gives the task another account, or with null, none. The task must then be flushed.
  void assign(Task& task, Gate& gate, std::shared_ptr<Account> account);
  [[nodiscard]] bool has_tasks() const { return tasks_ != 0; }

  /// How many of `demand` may pass now.
  std::uint32_t ask(Gate& gate, Demand demand, os::TimePoint now);
  /// How many of `wanted` credits a lane may give now. Each pays for a message that has arrived.
  std::uint32_t ask_for_credits(Gate& gate, const Traffic& traffic, Side from, std::uint32_t wanted,
                                os::TimePoint now);

  /// Flushes the tasks whose turn has come. `completions` is the worker's count. Returns when to
  /// call again.
  os::TimePoint turn(std::uint64_t completions, os::TimePoint now);

 private:
  static bool begins_later(const Account* one, const Account* other) {
    return one->next_.begins > other->next_.begins;
  }
  void schedule(Account& account);
  void serve_first(os::TimePoint now);
  void flush_overdue(os::TimePoint now);

  std::size_t tasks_ = 0;
  /// A heap of the accounts that have a task waiting.
  std::vector<Account*> accounts_;
  std::vector<Task*> overdue_;
  os::TimePoint next_overdue_check_ = os::at_once;
  std::uint64_t completions_ = 0;
  Crowding crowding_;
};

}  // namespace ibrelay::worker
