#pragma once

#include <utility>

#include "rdma/queues/queues.hpp"

namespace ibrelay::queues {

/// The data path for any device: ibv_post_send and ibv_post_recv.
struct Verbs {
  class SendQueue;
  class ReceiveQueue;
};

class Verbs::SendQueue {
 public:
  class Chain;

  explicit SendQueue(const Leg& leg) : qp_(leg.qp), lkey_(leg.lkey) {}

  [[nodiscard]] std::uint32_t lkey() const { return lkey_; }
  void set_lkey(std::uint32_t lkey) { lkey_ = lkey; }

  /// The worker calls these before the queue's first post, and after its last completion.
  void attach() {}
  void detach() {}

  /// Whether chains have held requests for this queue. If they are not posted before
  /// Scratch::reclaim(), the queue must never be used again.
  [[nodiscard]] bool is_holding() const { return first_held_ != nullptr; }
  /// Signals the last of them.
  void signal_held() { last_held_->request.send_flags |= IBV_SEND_SIGNALED; }
  void abandon_held() { first_held_ = nullptr; }
  PostError post_as_held() { return post(std::exchange(first_held_, nullptr), last_held_); }
  PostError post_held() {
    signal_held();
    return post_as_held();
  }

 private:
  using Entry = Scratch::Sends::Entry;

  PostError post(Entry* first, Entry* last) const {
    last->request.next = nullptr;
    ibv_send_wr* bad_wr = nullptr;
    PostError post_error;
    if (const int code = ibv_post_send(qp_, &first->request, &bad_wr)) [[unlikely]] {
      post_error = {code, count_until(&first->request, bad_wr)};
    }
    last->link_to_next();
    return post_error;
  }

  /// Counts the requests before `bad_wr`. If the provider did not set it, all are counted, since
  /// any of them may have been posted.
  [[gnu::cold, gnu::noinline]] static std::uint32_t count_until(const ibv_send_wr* request,
                                                                const ibv_send_wr* bad_wr) {
    std::uint32_t count = 0;
    for (; request != bad_wr && request != nullptr; request = request->next) ++count;
    return count;
  }

  ibv_qp* qp_;
  std::uint32_t lkey_;
  Entry* first_held_ = nullptr;
  Entry* last_held_ = nullptr;
};

/// Up to batch_size requests that go out with one doorbell. A worker builds one chain at a time.
class Verbs::SendQueue::Chain {
 public:
  Chain(SendQueue& queue, Scratch& scratch)
      : queue_(queue), scratch_(scratch), next_(scratch.first_free), end_(next_ + batch_size) {}

  [[nodiscard]] bool empty() const { return next_ == first(); }
  [[nodiscard]] bool has_room_for(std::size_t count) const {
    return count == 1 ? next_ != end_ : next_ + count <= end_;
  }

  /// A plain SEND.
  void send(std::uint64_t id, ibv_sge buffer, unsigned flags) {
    begin(id, IBV_WR_SEND, buffer, flags);
  }
  /// Any request but an atomic.
  void add(const SendRequest& request) {
    ibv_send_wr& added = begin(request.id, request.opcode, request.buffer, request.flags);
    added.imm_data = request.immediate;
    added.wr.rdma = {request.remote_address, request.remote_key};
  }
  /// The same, but the CPU copies the payload into the queue.
  void add_inline(const SendRequest& request) {
    add(request);
    next_[-1].request.send_flags |= IBV_SEND_INLINE;
  }
  void add_atomic(const SendRequest& request, std::uint64_t compare_add, std::uint64_t swap) {
    begin(request.id, request.opcode, request.buffer, request.flags).wr.atomic = {
        request.remote_address, compare_add, swap, request.remote_key};
  }
  /// Adds a UD send. The mlx5 path has no such call.
  void add_datagram(const SendRequest& request, ibv_ah* address, std::uint32_t qp_number,
                    std::uint32_t qkey) {
    add(request);
    next_[-1].request.wr.ud = {address, qp_number, qkey};
  }
  void signal_last() { next_[-1].request.send_flags |= IBV_SEND_SIGNALED; }
  /// The same for the last request that this chain has or the queue holds, if there is one.
  void signal_last_unposted() {
    if (!empty()) return signal_last();
    if (queue_.is_holding()) queue_.signal_held();
  }

  /// Posts the requests, and leaves the chain empty. The queue must hold none.
  PostError post() {
    IBRELAY_CHECK(!empty() && queue_.first_held_ == nullptr);
    return queue_.post(first(), std::exchange(next_, first()) - 1);
  }
  /// Forgets the requests, and leaves the chain empty.
  void abandon() { next_ = first(); }
  /// Ends the chain, and leaves its requests for post_held(), behind any that are held already.
  void hold() {
    IBRELAY_CHECK(!empty() && next_ <= scratch_.sends.begin() + batch_size);
    if (queue_.first_held_ == nullptr) {
      queue_.first_held_ = first();
    } else {
      queue_.last_held_->request.next = &first()->request;
    }
    queue_.last_held_ = next_ - 1;
    scratch_.first_free = next_;
  }

 private:
  [[nodiscard]] Entry* first() const { return end_ - batch_size; }
  ibv_send_wr& begin(std::uint64_t id, ibv_wr_opcode opcode, ibv_sge buffer, unsigned flags) {
    IBRELAY_CHECK(has_room_for(1));
    Entry& entry = *next_++;
    entry.buffer = buffer;
    entry.request.wr_id = id;
    entry.request.opcode = opcode;
    entry.request.send_flags = flags;
    return entry.request;
  }

  SendQueue& queue_;
  Scratch& scratch_;
  Entry* next_;
  Entry* end_;
};

class Verbs::ReceiveQueue {
 public:
  explicit ReceiveQueue(const Leg& leg) : qp_(leg.qp), lkey_(leg.lkey) {}

  void set_lkey(std::uint32_t lkey) { lkey_ = lkey; }

  void attach() {}
  void detach() {}

  /// Posts from 1 to batch_size receives of `size` bytes, which must not be zero. `next` gives each
  /// ReceiveRequest. Returns an errno value.
  [[gnu::always_inline]] int post(Scratch& scratch, std::size_t count, std::uint32_t size,
                                  auto&& next) {
    const std::uint32_t key = lkey_;
    IBRELAY_CHECK(count != 0 && count <= batch_size);
    Scratch::Receives::Entry* last = scratch.receives.begin();
    for (;; ++last) {
      const ReceiveRequest request = next();
      last->buffer.addr = request.address;
      last->buffer.length = size;
      last->buffer.lkey = key;
      last->request.wr_id = request.id;
      if (--count == 0) break;
    }
    last->request.next = nullptr;
    ibv_recv_wr* bad_wr;
    const int code = ibv_post_recv(qp_, &scratch.receives.begin()->request, &bad_wr);
    last->link_to_next();
    return code;
  }

 private:
  ibv_qp* qp_;
  std::uint32_t lkey_;
};

}  // namespace ibrelay::queues
