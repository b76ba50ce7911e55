#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/queue.hpp"
#include "engine/task.hpp"
#include "os/loop.hpp"

namespace ibrelay::engine {

/// The polling loop. It runs each task to completion: no message crosses to another thread.
class Worker final : public os::Loop {
 public:
  /// Without a `spin` it never sleeps.
  explicit Worker(std::optional<os::Duration> spin);

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return sleep_set_.fd(); }
  os::Poller* wake_set() override { return &sleep_set_; }

  // The control thread's side.
  void send(Command command);
  os::Mailbox<Response>& responses() { return bench_.responses; }
  [[nodiscard]] const WorkerCounters& counters() const { return bench_.counters; }
  /// Adds a queue's channel to what wakes the worker, before the queue itself is sent.
  void wake_on(const Queue& queue) const { sleep_set_.add(queue.channel->fd); }

 private:
  /// Every turn writes it, so the heap must not put another worker's data on its line.
  struct alignas(os::cache_line) Polled {
    ibv_cq* cq;
    const Queue* queue;
    std::uint32_t empty_polls = 0;
    bool armed = false;
  };
  struct Seat {
    WorkId id;
    Task* task = nullptr;
  };

  bool poll_active();
  bool poll_quiet(std::size_t count);
  std::size_t poll(ibv_cq* cq);
  void dispatch(std::span<const ibv_wc> completions);
  void flush_tasks();
  void sweep(const Queue& queue);

  os::TimePoint rest(const os::Clock& clock);
  bool arm();

  bool obey();
  void carry_out(const Order& order);
  void carry_out(const AddQueue& command);
  void carry_out(const SweepQueue& command);
  void carry_out(const DropQueue& command);
  void carry_out(const StopSpinning& command);
  void seat(Task& task);
  void unseat(const Task& task);

  /// The first `active_` are polled on every turn, the rest in rotation.
  std::vector<Polled> queues_;
  std::size_t active_ = 0;
  std::size_t next_quiet_ = 0;
  std::uint32_t turns_ = 0;

  std::vector<Seat> seats_;
  std::vector<std::uint32_t> free_seats_;

  std::optional<os::Duration> spin_;
  os::TimePoint idle_since_ = os::never;
  bool asleep_ = false;

  std::array<ibv_wc, batch_size> completions_{};
  Workbench bench_;
  os::Mailbox<Command> commands_;
  os::Poller sleep_set_;
};

}  // namespace ibrelay::engine
