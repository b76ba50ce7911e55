#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include <atomic>
#include "base/os/assert.hpp"
#include "base/os/clock.hpp"
#include "base/os/mailbox.hpp"
#include "rdma/mlx5/consumer.hpp"
#include "rdma/mlx5/rings.hpp"
#include "rdma/queues/queues.hpp"
#include "worker/common/counters.hpp"
#include "worker/common/slots.hpp"
#include "worker/common/work_id.hpp"
#include "worker/events.hpp"
#include "worker/rate_limit/pacer.hpp"
#include "worker/task_memory.hpp"

namespace ibrelay::worker {

using queues::batch_size;
using queues::DataPath;
using queues::Leg;

/// The work requests, counters and mailbox that a worker's tasks share.
struct WorkerContext : mlx5::Batch {
  /// A worker polls with its context as the batch. A task that consumes CQEs therefore finds the
  /// context without reading its own base class, which is in another cache line.
  static WorkerContext& of(Batch& batch) { return static_cast<WorkerContext&>(batch); }

  struct HeldRing {
    mlx5::SendRing* ring;
    /// What to add to the flags of its last WQE.
    std::uint32_t last_flags;
  };

  /// Has the worker post what a ring holds at the end of this batch. A task may call this once for
  /// each completion.
  void post_later(mlx5::SendRing& ring, bool signals_last = true) {
    IBRELAY_CHECK(held_end != held.data() + held.size());
    ring.prefetch_record();
    *held_end++ = {&ring, signals_last ? mlx5::ControlSegment::signalled : 0};
  }
  /// Undoes post_later(), for a task that posts the ring itself after all.
  void cancel_post(const mlx5::SendRing& ring) {
    HeldRing* const place = std::ranges::find(held.data(), held_end, &ring, &HeldRing::ring);
    IBRELAY_CHECK(place != held_end);
    *place = *--held_end;
  }

  /// The time of this batch, in microseconds. The clock is read only if a task asks, and then once.
  std::uint64_t batch_time() {
    if (!knows_time) [[unlikely]]
      read_time();
    return time;
  }
  [[gnu::noinline]] void read_time() {
    time = os::in_microseconds(clock->now());
    knows_time = true;
  }

  const os::Clock* clock = nullptr;
  std::uint64_t time = 0;
  bool knows_time = false;

  /// The tasks to flush at the end of this batch.
  std::size_t unflushed_count = 0;
  std::array<Task*, batch_size> unflushed{};
  std::array<HeldRing, batch_size> held{};
  HeldRing* held_end = held.data();
  queues::Scratch scratch;

  WorkerCounters counters;
  os::Mailbox<Response> responses;
  Pacer pacer;
};

/// What a worker runs: a lane of any kind, or a staged connection. The control thread makes and
/// destroys it. From Step::start until Step::release is answered, that thread may only read the
/// counters and call stop_posting().
class alignas(os::cache_line) Task {
 public:
  /// The two CQs on which the task's work requests complete.
  using Cqs = std::array<const Cq*, 2>;

  Task(std::uint64_t connection, Cqs cqs) : connection_(connection), cqs_(cqs) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  static void* operator new(std::size_t size) { return allocate_task(size); }
  static void operator delete(void* task, std::size_t size) noexcept { free_task(task, size); }

  /// Gives the task the context and the wr_id prefix of the worker that will run it.
  void attach(WorkerContext& context, WorkId id) {
    context_ = &context;
    id_ = id;
  }

  /// Handles the first completion, which is this task's, and those of the same kind that follow it.
  /// Returns how many it handled. The CQEs of a queue of mlx5::Rings go to its Consumer instead.
  virtual std::size_t complete(std::span<const ibv_wc> completions) = 0;
  /// Posts all that is ready. The worker calls it after each command, and after flush_later().
  virtual void flush() = 0;
  virtual void on_step(Step step) = 0;
  /// A task that has a BufferLease applies the command to it.
  virtual void on_lease(const LeaseCommand& /*command*/) {}
  /// Attaches the task's work queues before its first step, and detaches them after its last.
  virtual void set_attached(bool is_attached) = 0;
  /// Makes is_stopped() true. A task whose late posts could do harm looks at that before each post.
  /// Any thread may call it.
  void stop_posting() noexcept { is_stopped_.store(true, std::memory_order_relaxed); }
  void report(Event event) const;

  [[nodiscard]] const ThrottleCounters& throttling() const { return paced_->counters(); }

 protected:
  [[nodiscard]] WorkerContext& context() const { return *context_; }
  [[nodiscard]] WorkId id() const { return id_; }

  /// Asks for flush() at the end of this batch. Only the handler of a completion may call it.
  void flush_later() {
    if (unflushed_) return;
    unflushed_ = true;
    IBRELAY_CHECK(context_->unflushed_count < batch_size);
    context_->unflushed[context_->unflushed_count++] = this;
  }

  [[nodiscard]] bool is_paced() const { return is_paced_; }
  /// Moves the task to another class, or with null, frees it of its rate limits.
  void set_rate_class(std::shared_ptr<RateClass> rate_class);
  /// How many of these the task may send now. If none, flush() is called when that changes.
  std::uint32_t allowance(const Demand& demand);
  /// The same for the credits of a lane with this traffic.
  std::uint32_t credit_allowance(const Traffic& traffic, Side from, std::uint32_t wanted);

  /// Reports a leg's first fault, and also its first that says more than "flushed".
  void report_fault(Fault fault);
  void stop_with(Fault fault);
  [[nodiscard]] bool is_stopped() const { return is_stopped_.load(std::memory_order_relaxed); }

  static void set_each_attached(bool is_attached, auto&... queues) {
    ((is_attached ? queues.attach() : queues.detach()), ...);
  }

  /// Posts `count` receives in as few chains as possible, for the slots that `next_slot` yields.
  /// Returns false after reporting a failure.
  bool post_receives(Side side, auto& queue, Slots slots, WorkKind kind, std::size_t count,
                     auto next_slot) {
    for (std::size_t length = 0; count != 0; count -= length) {
      length = std::min(count, batch_size);
      if (const int code = post_receive_chain(queue, slots, kind, length, next_slot)) [[unlikely]] {
        report_fault({side, Fault::Kind::post, code});
        return false;
      }
    }
    return true;
  }

  /// Posts one chain, of from 1 to batch_size receives. Returns an errno value.
  [[gnu::always_inline]] int post_receive_chain(auto& queue, const Slots& slots, WorkKind kind,
                                                std::size_t length, auto&& next_slot) {
    context_->counters.receive_posts.add(1);
    const std::uint64_t first_id = id_.with(kind, 0);
    return queue.post(context_->scratch, length, slots.size, [&next_slot, slots, first_id] {
      const std::uint32_t slot = next_slot();
      return queues::ReceiveRequest{first_id | slot, slots.address(slot)};
    });
  }

 private:
  friend class Worker;
  enum class Reported : std::uint8_t { nothing, flush, cause };

  WorkerContext* context_ = nullptr;
  WorkId id_;
  bool unflushed_ = false;
  bool is_paced_ = false;
  PerSide<Reported> reported_{};
  std::atomic<bool> is_stopped_ = false;
  std::uint64_t connection_;
  Cqs cqs_;
  /// This is on the heap, to keep it out of the cache lines that every message touches.
  std::unique_ptr<PacedTask> paced_ = std::make_unique<PacedTask>([this] { flush(); });
};

}  // namespace ibrelay::worker
