#include "rdma/mlx5/completion_ring.hpp"
#include <algorithm>

namespace ibrelay::mlx5 {

CompletionRing::CompletionRing(ibv_cq* cq) {
  const CqRing ring = ring_of(cq);
  entry_size_ = ring.entry_size;
  const std::size_t stride = ring.entry_size / sizeof(Completion);
  Completion* const entries = reinterpret_cast<Completion*>(ring.entries) + (stride - 1);
  // The card writes an owner bit of 0 on its first pass. Setting the bit in every CQE now means
  // that the bit alone shows whether a CQE is ready, with no test for an invalid opcode.
  for (std::size_t index = 0; index < ring.entry_count; ++index) {
    entries[index * stride].kind_and_owner |= 1;
  }
  next_ = first_ = entries;
  last_ = first_ + (ring.entry_count - 1) * stride;
  record_ = ring.record;
  arming_register_ = ring.arming_register;
  number_ = ring.number;
  cq->cq_context = this;
}

ConsumerTable& CompletionRing::table_for(const ibv_qp* qp, Direction direction) {
  if (direction == Direction::send)
    return static_cast<CompletionRing*>(qp->send_cq->cq_context)->sends_;
  return static_cast<CompletionRing*>(qp->recv_cq->cq_context)->receives_;
}

void CompletionRing::attach(const ibv_qp* qp, Direction direction, Consumer& consumer) {
  table_for(qp, direction).add(direction, qp->qp_num, consumer);
}

void CompletionRing::detach(const ibv_qp* qp, Direction direction) {
  table_for(qp, direction).remove(direction, qp->qp_num);
}

[[gnu::noinline]] Run CompletionRing::consume_run(const Completion& first, std::size_t most,
                                                  Batch& batch) {
  std::size_t count = 1;
  for (const Completion* entry = &first; count != most && entry != last_; ++count) {
    entry = moved(entry, entry_size_);
    const unsigned state = state_of(*entry);
    if (!is_ready(state) || !continues_run(*entry, state)) break;
  }
  const Run run{&first, static_cast<std::size_t>(entry_size_) / sizeof(Completion), count};
  receives_.find(Direction::receive, first.qp_number()).on_messages(run, batch);
  return run;
}

[[gnu::noinline]] void CompletionRing::consume_other(const Completion& entry, Batch& batch) {
  Consumer& consumer = entry.is_of_send_queue()
                           ? sends_.find(Direction::send, entry.qp_number())
                           : receives_.find(Direction::receive, entry.qp_number());
  consumer.on_other(entry, batch);
}

std::size_t CompletionRing::poll(std::span<ibv_wc> completions) {
  Batch batch;
  const std::size_t most = std::min(completions.size(), queues::batch_size);
  // A poll that finds only a detached queue's CQEs appends nothing, and is not yet the end.
  while (poll(batch, most) != 0) {
    if (batch.completion_count != 0) break;
  }
  std::copy_n(batch.completions.begin(), batch.completion_count, completions.begin());
  return batch.completion_count;
}

void CompletionRing::arm() {
  // The card ignores a request that repeats the sequence number of one that has had its event.
  const std::uint32_t request = (events_ & 3) << 28 | (position_ & position_mask);
  record_[arming_word] = htobe32(request);
  ring_doorbell(arming_register_, htobe64(std::uint64_t{request} << 32 | number_));
}

}  // namespace ibrelay::mlx5
