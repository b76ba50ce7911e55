#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "datapath/mail.hpp"
#include "datapath/requests.hpp"
#include "datapath/work_id.hpp"
#include "os/mailbox.hpp"

namespace ibrelay::datapath {

/// The work requests, counters and mailbox that a worker's tasks share.
struct WorkerContext {
  /// The tasks to flush at the end of this batch.
  std::size_t unflushed_count = 0;
  std::array<Task*, batch_size> unflushed{};
  /// Sends that the lanes of one batch fill in complete() and keep until flush().
  SendRequests batch_sends;
  std::size_t batch_sends_used = 0;
  /// Work requests that any task may fill, and must post before it returns.
  SendRequests sends;
  ReceiveRequests receives;

  WorkerCounters counters;
  os::Mailbox<Response> responses;
};

/// What a worker runs: a lane of any kind, or a staged connection. The control thread makes and
/// destroys it; from Step::start until Step::release is answered, it may only read the counters and
/// cut().
class alignas(os::cache_line) Task {
 public:
  /// The CQs on which its receives and its sends complete, or each leg's.
  using Cqs = std::array<const Cq*, 2>;

  Task(std::uint64_t connection, Cqs cqs) : connection_(connection), cqs_(cqs) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// Gives the task the context and the wr_id prefix of the worker that will run it.
  void attach(WorkerContext& context, WorkId id) {
    context_ = &context;
    id_ = id;
  }

  /// Handles the first completion, which is this task's, and those of the same kind that follow it.
  /// Returns how many it handled.
  virtual std::size_t complete(std::span<const ibv_wc> completions) = 0;
  /// Posts all that is ready. The worker calls it after each step, and after flush_later().
  virtual void flush() = 0;
  virtual void take(Step step, Side side) = 0;
  /// Stops a task whose late posts could do harm from posting any more. Any thread may call it.
  virtual void cut() noexcept {}

 protected:
  [[nodiscard]] WorkerContext& context() const { return *context_; }
  [[nodiscard]] WorkId id() const { return id_; }

  /// Asks for flush() at the end of this batch. Only complete() may call it.
  void flush_later() {
    if (std::exchange(unflushed_, true)) return;
    IBRELAY_CHECK(context_->unflushed_count < batch_size);
    context_->unflushed[context_->unflushed_count++] = this;
  }

  void report(Event event) const;
  /// Reports a leg's first fault, and its first that says more than "flushed".
  void report_fault(Fault fault);

  /// Posts `count` receives in as few chains as possible, for the slots that `next_slot` yields.
  /// Returns false after reporting a failure.
  template <typename NextSlot>
  bool post_receives(Side side, Leg leg, Slots slots, WorkKind kind, std::size_t count,
                     NextSlot next_slot) {
    for (std::size_t length = 0; count != 0; count -= length) {
      length = std::min(count, batch_size);
      if (const int code = post_receive_chain(leg, slots, kind, length, next_slot)) [[unlikely]] {
        report_fault({side, Fault::Kind::post, code});
        return false;
      }
    }
    return true;
  }

  /// Posts one chain, of from 1 to batch_size receives. Returns an errno value.
  template <typename NextSlot>
  int post_receive_chain(const Leg& leg, const Slots& slots, WorkKind kind, std::size_t length,
                         NextSlot&& next_slot) {
    IBRELAY_CHECK(length != 0 && length <= batch_size);
    context_->counters.receive_posts.add(1);
    ReceiveRequests::Entry* const first = &context_->receives[0];
    ReceiveRequests::Entry* last = first;
    for (;; ++last) {
      const std::uint32_t slot = next_slot();
      last->buffer = {slots.address(slot), slots.size, leg.lkey};
      last->request.wr_id = id_.with(kind, 0) | slot;
      if (--length == 0) break;
    }
    ibv_recv_wr* refused;
    return ReceiveRequests::post(leg.qp, first, last, refused);
  }

 private:
  friend class Worker;
  enum class Reported : std::uint8_t { nothing, flush, cause };

  /// Asserts that `step` may follow the steps taken so far, and remembers it.
  void note_step(Step step);

  WorkerContext* context_ = nullptr;
  WorkId id_;
  bool unflushed_ = false;
  PerSide<Reported> reported_{};
  /// A bit for each Step.
  std::uint8_t steps_taken_ = 0;
  std::uint64_t connection_;
  Cqs cqs_;
};

}  // namespace ibrelay::datapath
