#pragma once

#include <list>
#include <memory>
#include <vector>

#include <functional>
#include "worker/common/counters.hpp"
#include "worker/rate_limit/rate_limit.hpp"

namespace ibrelay::worker {

class RateClass;

/// The pacer's record of one task.
class PacedTask {
 public:
  /// The pacer calls `resume` when a task that it has made to wait may ask again.
  explicit PacedTask(std::function<void()> resume) : resume_(std::move(resume)) {}
  [[nodiscard]] const ThrottleCounters& counters() const { return counters_; }

 private:
  friend class Pacer;

  std::function<void()> resume_;
  std::shared_ptr<RateClass> class_;
  /// The task's node for its class's queue stays here while it does not wait, so that waiting
  /// allocates nothing.
  std::list<PacedTask*> spare_node_;
  std::list<PacedTask*>::iterator node_;
  Demand demand_;
  std::uint32_t granted_ = 0;
  /// How much of a lane's traffic has been charged. It is valid once `is_charging_`.
  bool is_charging_ = false;
  std::uint64_t charged_messages_ = 0;
  double charged_bytes_ = 0;
  ThrottleCounters counters_;
};

/// The tasks of one client on one worker. They have the same limits, and are served round-robin.
/// The control thread makes the class, and from then on only that worker uses it.
class RateClass {
 public:
  explicit RateClass(std::vector<RateLimit> limits) : limits_(std::move(limits)) {}

 private:
  friend class Pacer;

  std::vector<RateLimit> limits_;
  std::list<PacedTask*> waiting_;
  /// The tokens that have been taken for the first task that waits.
  Grant next_;
};

/// Holds one worker's tasks to their rate limits. A task asks from its flush(). If it is granted
/// nothing, it is resumed when its turn has come.
class Pacer {
 public:
  /// Nothing waits longer than this, whatever the limit, because peers' timeouts start at 5 s.
  static constexpr os::Duration longest_wait = std::chrono::seconds(4);

  /// Moves the task to another class, or with null, to none. The caller must then flush the task.
  void assign(PacedTask& task, std::shared_ptr<RateClass> rate_class);
  [[nodiscard]] bool has_tasks() const { return tasks_ != 0; }

  /// How many messages of `demand` the task may send now.
  std::uint32_t ask(PacedTask& task, Demand demand, os::TimePoint now);
  /// How many of `wanted` receives a lane may repost now. A message's size is known only once it
  /// has arrived, so each repost is charged for an earlier arrival.
  std::uint32_t ask_for_credits(PacedTask& task, const Traffic& traffic, Side from,
                                std::uint32_t wanted, os::TimePoint now);

  /// Resumes the tasks whose turn has come, and returns when to call again.
  os::TimePoint turn(os::TimePoint now);

 private:
  static bool begins_later(const RateClass* one, const RateClass* other) {
    return one->next_.begins > other->next_.begins;
  }
  void schedule(RateClass& rate_class);
  void serve_first(os::TimePoint now);
  void resume_overdue(os::TimePoint now);

  std::size_t tasks_ = 0;
  /// A heap of the classes that have a task waiting, with the earliest grant first.
  std::vector<RateClass*> classes_;
  std::vector<PacedTask*> overdue_;
  os::TimePoint next_overdue_check_ = os::at_once;
};

}  // namespace ibrelay::worker
