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

/// What a worker lends its tasks.
struct WorkerContext {
  /// The tasks to flush at the end of this batch.
  std::size_t unflushed_count = 0;
  std::array<Task*, batch_size> unflushed{};
  /// Shared out among the lanes of one batch, from complete() until flush().
  SendRequests batch_sends;
  std::size_t batch_sends_used = 0;
  /// Free again as soon as they are posted.
  SendRequests sends;
  ReceiveRequests receives;

  WorkerCounters counters;
  os::Mailbox<Response> responses;
};

/// What a worker runs: a lane, or a staged connection. The control thread makes and destroys it;
/// from Step::start until Step::release is answered, it may only read the counters and cut().
class alignas(os::cache_line) Task {
 public:
  /// The CQs on which its receives and its sends complete, or each leg's.
  using Cqs = std::array<const Cq*, 2>;

  Task(std::uint64_t connection, Cqs cqs) : connection_(connection), cqs_(cqs) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// Takes in the first completion, which is its own, and any like it that follow. Returns how
  /// many.
  virtual std::size_t complete(std::span<const ibv_wc> completions) = 0;
  /// Posts all that is ready. It follows every step, and a batch in which flush_later() was called.
  virtual void flush() = 0;
  virtual void take(Step step, Side side) = 0;
  /// From any thread: post nothing more, where a late post could do harm.
  virtual void cut() noexcept {}

 protected:
  [[nodiscard]] WorkerContext& context() const { return *context_; }
  [[nodiscard]] WorkId id() const { return id_; }

  /// Only from complete().
  void flush_later() {
    if (!std::exchange(unflushed_, true)) context_->unflushed[context_->unflushed_count++] = this;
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

  WorkerContext* context_ = nullptr;
  WorkId id_;
  bool unflushed_ = false;
  PerSide<Reported> reported_{};
  std::uint64_t connection_;
  Cqs cqs_;
};

}  // namespace ibrelay::datapath
