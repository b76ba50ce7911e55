#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/os/loop.hpp"
#include "worker/cq.hpp"
#include "worker/task.hpp"

namespace ibrelay::worker {

/// The polling loop. It runs each task to completion: no message crosses to another thread.
class Worker final : public os::Loop {
 public:
  /// The worker sleeps once it has been idle for `spin`, or never if that is absent.
  explicit Worker(std::optional<os::Duration> spin);

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return sleep_set_.fd(); }
  os::Poller* wake_set() override { return &sleep_set_; }

  // The control thread's side.
  void send(Command command);
  os::Mailbox<Response>& responses() { return context_.responses; }
  [[nodiscard]] const WorkerCounters& counters() const { return context_.counters; }
  /// Adds a CQ's channel to what wakes the worker, before the CQ itself is sent.
  void wake_on(const Cq& cq) const { sleep_set_.add(cq.channel->fd); }

 private:
  /// A CQ's polling state. Every turn writes it, so it has a cache line to itself.
  struct alignas(os::cache_line) Polled {
    explicit Polled(const Cq& its_cq)
        : handle(its_cq.handle.get()), ring(its_cq.ring.get()), cq(&its_cq) {}

    ibv_cq* handle;
    mlx5::CompletionRing* ring;
    const Cq* cq;
    std::uint32_t empty_polls = 0;
    bool armed = false;
  };
  struct TaskEntry {
    WorkId id;
    Task* task = nullptr;
  };

  bool poll_active();
  static void swap_places(Polled& one, Polled& other);
  bool poll_quiet(std::size_t count);
  std::size_t poll(const Polled& polled);
  void finish_ring_batch();
  void dispatch(std::size_t count);
  void post_held();
  void flush_tasks();
  void sweep(const Cq& cq);

  os::TimePoint finish_turn(const os::Clock& clock, bool worked);
  os::TimePoint finish_unusual_turn(const os::Clock& clock, bool worked);
  os::TimePoint spin_or_sleep(const os::Clock& clock);
  bool arm();

  bool run_command();
  void execute(const Order& order);
  void execute(const Invoke& command);
  void execute(const LeaseCommand& command);
  void execute(const SetRateClass& command);
  void execute(const AddCq& command);
  void execute(const SweepCq& command);
  void execute(const DropCq& command);
  void execute(const StopSpinning& command);
  void flush_after_command(Task& task);
  [[nodiscard]] std::size_t first_quiet() const { return cqs_.size() - quiet_; }
  void add_task(Task& task);
  void remove_task(Task& task);

  /// The last `quiet_` are polled in rotation, and the rest, which are active, on every turn.
  std::vector<Polled> cqs_;
  std::size_t quiet_ = 0;
  std::size_t next_quiet_ = 0;
  /// How many CQs are polled through verbs. An empty poll of one costs a call and a lock, where the
  /// direct path's costs one load.
  std::size_t verbs_cqs_ = 0;
  std::uint32_t turns_ = 0;

  std::vector<TaskEntry> tasks_;
  std::vector<std::uint32_t> free_indexes_;

  std::optional<os::Duration> spin_;
  os::TimePoint idle_since_ = os::never;
  bool asleep_ = false;
  /// The worker has slept, or has paced tasks. One flag stands for both, so that a normal turn
  /// makes only one test.
  bool is_unusual_turn_ = false;

  WorkerContext context_;
  os::Mailbox<Command> commands_;
  os::Poller sleep_set_;
};

}  // namespace ibrelay::worker
