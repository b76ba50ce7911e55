#pragma once

#include <memory>

#include "rdma/mlx5/completion_ring.hpp"
#include "rdma/mlx5/decode.hpp"
#include "rdma/mlx5/rings.hpp"

namespace ibrelay::mlx5 {

/// The data path of a task that takes its completions as verbs would give them. These are the
/// queues of rings.hpp, and each also keeps the wr_id of every WQE.
struct Direct {
  class SendQueue;
  class ReceiveQueue;
};

/// Appends the CQEs of one work queue to the batch, each with its wr_id.
template <Direction direction>
class Decoder : public Consumer {
 public:
  void attach() { CompletionRing::attach(qp_, direction, *this); }
  void detach() { CompletionRing::detach(qp_, direction); }

 protected:
  Decoder(const ibv_qp* qp, std::uint32_t size)
      : ids_(std::make_unique<std::uint64_t[]>(size)), id_mask_(size - 1), qp_(qp) {}

  std::unique_ptr<std::uint64_t[]> ids_;
  std::uint32_t id_mask_;

 private:
  void on_message(const Completion& entry, Batch& batch) final {
    decode_message(entry, append(entry, batch));
  }
  void on_messages(const Run& run, Batch& batch) final {
    // The loop keeps these in registers.
    const Run entries = run;
    const std::uint64_t* const ids = ids_.get();
    const std::uint32_t mask = id_mask_;
    std::uint32_t position = next_receive_;
    ibv_wc* const completions = &batch.completions[batch.completion_count];
    for (std::size_t index = 0; index < entries.count; ++index) {
      completions[index].wr_id = ids[position++ & mask];
      decode_message(entries[index], completions[index]);
    }
    next_receive_ = position;
    batch.completion_count += entries.count;
  }
  void on_sent(const Completion& entry, Batch& batch) final {
    decode_sent(entry, append(entry, batch));
  }
  void on_other(const Completion& entry, Batch& batch) final {
    decode(entry, append(entry, batch));
  }

  ibv_wc& append(const Completion& entry, Batch& batch) {
    // Every receive completes, so only sends need their position from the card.
    const std::uint32_t position =
        direction == Direction::send ? be16toh(entry.position) : next_receive_++;
    ibv_wc& completion = batch.completions[batch.completion_count++];
    completion.wr_id = ids_[position & id_mask_];
    return completion;
  }

  std::uint32_t next_receive_ = 0;
  const ibv_qp* qp_;
};

class Direct::SendQueue final : public SendRing, public Decoder<Direction::send> {
 public:
  class Chain;

  explicit SendQueue(const queues::Leg& leg) : SendRing(leg), Decoder(leg.qp, size()) {}
};

class Direct::SendQueue::Chain : public SendRing::Chain {
 public:
  Chain(SendQueue& queue, queues::Scratch& scratch)
      : SendRing::Chain(queue, scratch), ids_(queue.ids_.get()) {}

  [[gnu::always_inline]] void send(std::uint64_t id, ibv_sge buffer, unsigned flags) {
    add({.id = id, .buffer = buffer, .flags = flags});
  }
  [[gnu::always_inline]] void add(const queues::SendRequest& request) {
    ids_[next_block()] = request.id;
    SendRing::Chain::add(request);
  }
  void add_inline(const queues::SendRequest& request) {
    ids_[next_block()] = request.id;
    SendRing::Chain::add_inline(request);
  }
  void add_atomic(const queues::SendRequest& request, std::uint64_t compare_add,
                  std::uint64_t swap) {
    ids_[next_block()] = request.id;
    SendRing::Chain::add_atomic(request, compare_add, swap);
  }

 private:
  std::uint64_t* ids_;
};

class Direct::ReceiveQueue final : public ReceiveRing, public Decoder<Direction::receive> {
 public:
  explicit ReceiveQueue(const queues::Leg& leg) : ReceiveRing(leg), Decoder(leg.qp, size()) {}

  [[gnu::always_inline]] int post(queues::Scratch& scratch, std::size_t count, std::uint32_t size,
                                  auto&& next) {
    return ReceiveRing::post(
        scratch, count, size,
        [&next, ids = ids_.get(), mask = id_mask_, index = position()]() mutable {
          const queues::ReceiveRequest request = next();
          ids[index++ & mask] = request.id;
          return request;
        });
  }
};

}  // namespace ibrelay::mlx5
