#pragma once

#include <poll.h>

#include <deque>
#include <functional>
#include <string>

#include "base/os/loop.hpp"
#include "fabric/fabric.hpp"

namespace ibrelay::model {

/// Stands in for the kernel's scheduler: it turns the relay's loops on one thread, between the
/// fabric's actions. A sleeping loop runs again only when its time comes or its descriptor is
/// readable, so a missed wake-up is a hang here too.
class Scheduler final : public os::Clock {
 public:
  struct Habits {
    /// The longest gap between two turns of a busy loop, and from a wake-up to the next turn.
    Duration turn = 1us;
    Duration wake_up = 10us;
    /// How often a loop loses its CPU at a verbs call, and for how long at most.
    unsigned preemption_percent = 2;
    Duration preemption = 100us;
  };

  explicit Scheduler(Fabric& fabric);
  Scheduler(const Scheduler&) = delete;
  ~Scheduler() override;

  [[nodiscard]] os::TimePoint now() const override;
  Habits& habits() { return habits_; }

  void add(os::Loop& loop, const std::string& name);
  /// Not from within a turn.
  void remove(const os::Loop& loop) {
    std::erase_if(threads_, [&](const Thread& thread) { return thread.loop == &loop; });
  }
  void clear() { threads_.clear(); }
  /// Makes a loop take a turn, as it does after a call from its own thread.
  void wake(const os::Loop& loop);
  /// Keeps the loops whose names start with `prefix` off the CPU, or lets them back.
  void set_paused(std::string_view prefix, bool paused);
  /// Stops every loop but the supervisor's, as SIGSTOP does an engine, once they have begun so many
  /// more turns and verbs calls. A turn that is under way is stopped where it is. Calls `on_freeze`
  /// then, and replaces any earlier plan.
  void freeze_after(std::uint64_t steps, Duration length, Action on_freeze) {
    freeze_ = {steps, length, std::move(on_freeze)};
  }
  void cancel_freeze() { freeze_.reset(); }
  /// The turns taken so far by the loops whose names start with `prefix`.
  [[nodiscard]] std::uint64_t turns(std::string_view prefix = {}) const;

  /// Returns whether `done` came true within `limit`. Throws if the loops spin without end.
  bool run_until(const std::function<bool()>& done, Duration limit);
  void run_for(Duration duration) {
    run_until([] { return false; }, duration);
  }

 private:
  struct Thread {
    os::Loop* loop;
    std::string name;
    Time runs_at{};
    Time blocked_until{};
    bool asleep = false;
    bool turning = false;
    bool paused = false;
    std::uint64_t turns = 0;
  };

  struct Freeze {
    std::uint64_t steps_left;
    Duration length;
    Action on_freeze;
  };

  /// Does the next thing, if it is due by `limit`.
  bool step(Time limit);
  void notice_wake_ups();
  void turn(Thread& thread);
  void preempt();
  void freeze_if_due();

  Fabric& fabric_;
  Habits habits_;
  std::deque<Thread> threads_;
  std::vector<pollfd> watched_;
  Thread* current_ = nullptr;
  std::optional<Freeze> freeze_;
  /// Descriptors are polled only if a loop has run or the fabric has raised one since.
  bool loop_ran_ = false;
  std::uint64_t signals_seen_ = 0;
  std::uint64_t turns_since_fabric_moved_ = 0;
};

}  // namespace ibrelay::model
