#pragma once

#include <vector>

#include "kinds/tunnel/library/cq.hpp"
#include "kinds/tunnel/wire/descriptor.hpp"
#include "kinds/tunnel/wire/path.hpp"

namespace ibrelay::host {

class SendQueue;

/// A QP of the library's own, which carries the descriptors of the send queues that share one of
/// the program's CQs, and through which the relay reaches their memory. Its receives complete on
/// that CQ, so the relay's acknowledgements wake the program just as send completions would.
///
/// Unless a function says otherwise, its caller holds the CQ's lock.
class Companion {
 public:
  /// Leaves the QP in INIT. It takes the CQ's lock, as do the destructor, connect() and close().
  /// Throws Error.
  Companion(Cq& its_cq, const wire::Path& path, std::uint32_t its_id);
  Companion(const Companion&) = delete;
  Companion& operator=(const Companion&) = delete;
  ~Companion();

  /// Does nothing after the first time. Throws Error.
  void connect(const wire::LaneOpened& near_qp, const wire::Retries& retries);
  /// Ends all access to the program's memory. The send queues still accept requests.
  void close();
  [[nodiscard]] bool is_closed() const { return state_ == State::closed; }
  [[nodiscard]] bool is_full() const {
    return free_indexes_.empty() && queues_.size() > UINT16_MAX;
  }
  [[nodiscard]] std::uint8_t reads_served() const;
  [[nodiscard]] ibv_qp* qp() const { return qp_.get(); }
  [[nodiscard]] std::uint32_t qp_number() const { return qp_number_; }
  [[nodiscard]] std::uint64_t tag() const { return receives_.front().wr_id; }

  /// Returns the index of the queue's lane.
  std::uint16_t add(SendQueue& queue);
  /// `unacknowledged` of the queue's signalled requests will now get no acknowledgement.
  void remove(std::uint16_t index, std::uint32_t unacknowledged);

  /// How many messages add_message() can take now.
  [[nodiscard]] std::uint32_t room() const { return depth_ - (posted_ - reaped_); }
  /// Returns room(), after polling the QP's send completions.
  std::uint32_t reap();
  /// If so, post() must come before the next add_message().
  [[nodiscard]] bool has_full_batch() const { return next_ == &batch_.back(); }
  void add_message(std::uint64_t address, std::uint32_t length, std::uint32_t key) {
    Message& message = *next_++;
    message.entries[0] = {address, length, key};
    message.request.next = &next_->request;
    message.request.num_sge = 1;
    message.request.wr_id = ++posted_;
    message.request.send_flags = posted_ % signal_interval == 0 ? unsigned{IBV_SEND_SIGNALED} : 0U;
  }
  /// Whether the relay is likely to keep a message of a queue with so many requests outstanding.
  [[nodiscard]] bool has_slot_for(std::uint32_t outstanding) const {
    return std::max(outstanding, awaited_) <= window_;
  }
  /// Appends part of a payload to the last message.
  void gather(const ibv_sge& entry) {
    next_[-1].entries.at(static_cast<std::size_t>(next_[-1].request.num_sge++)) = entry;
    last_gather_ = posted_;
    has_gathered_ = true;
  }
  void post() {
    if (next_ == batch_.begin()) return;
    std::exchange(next_, batch_.begin())[-1].request.next = nullptr;
    ibv_send_wr* bad_wr;
    if (post_send_(qp_.get(), &batch_.front().request, &bad_wr) != 0) [[unlikely]] {
      fail();
    }
  }
  /// Has the queue's push_backlog() called when there is room, by a poll or the library's thread.
  void defer(SendQueue& queue);
  void push_backlogs();

  void expect_acknowledgement() {
    if (++awaited_ > posted_receives_) [[unlikely]] {
      post_receives();
    }
  }
  /// Takes one of the QP's receive completions, and appends the program's own to the CQ.
  void on_receive(const ibv_wc& completion);

  /// Until is_drained(), the device may read again what has been posted so far, to retransmit it.
  void begin_drain();
  /// The same, if any of that was the program's own memory.
  void begin_drain_of_payloads();
  bool is_drained();

  Cq& cq;
  const std::uint32_t id;

 private:
  enum class State : std::uint8_t { unconnected, connected, closed };
  struct Message {
    ibv_send_wr request;
    std::array<ibv_sge, 1 + wire::most_gathered> entries;
  };
  /// One send in this many is signalled, which shows when their places can be reused.
  static constexpr std::uint32_t signal_interval = 32;

  QueuePair make_qp();
  [[nodiscard]] bool has_reaped(std::uint32_t position) const {
    return position - reaped_ - 1 >= posted_ - reaped_;
  }
  void post_receives();
  void stop();
  void fail();

  decltype(ibv_context_ops::post_send) post_send_;
  /// The last is only there for the one before it to point at.
  std::array<Message, 33> batch_{};
  Message* next_ = batch_.begin();
  std::uint32_t depth_;
  std::uint32_t posted_ = 0;
  std::uint32_t reaped_ = 0;
  std::uint32_t last_gather_ = 0;
  std::uint32_t drain_end_ = 0;
  bool has_gathered_ = false;
  bool is_draining_ = false;
  bool has_marked_drain_ = false;
  State state_ = State::unconnected;

  std::uint32_t window_ = 0;
  /// Signalled requests whose acknowledgement has not been polled. There is a receive for each.
  std::uint32_t awaited_ = 0;
  std::uint32_t posted_receives_ = 0;
  std::uint32_t receive_depth_;
  std::array<ibv_recv_wr, 16> receives_{};

  /// By the index of their lanes.
  std::vector<SendQueue*> queues_;
  std::vector<std::uint16_t> free_indexes_;
  std::deque<SendQueue*> deferred_;
  wire::Path path_;
  CompletionQueue own_cq_;
  QueuePair qp_;
  std::uint32_t qp_number_;
};

}  // namespace ibrelay::host
