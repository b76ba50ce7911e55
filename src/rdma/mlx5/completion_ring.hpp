#pragma once

#include <span>

#include "base/os/mailbox.hpp"
#include "rdma/mlx5/barriers.hpp"
#include "rdma/mlx5/consumer_table.hpp"
#include "rdma/mlx5/format.hpp"
#include "rdma/mlx5/provider.hpp"

namespace ibrelay::mlx5 {

/// Polls and arms a CQ without libmlx5. One thread uses it.
///
/// A CQE has no wr_id, only its QP's number, and a destroyed QP's CQEs stay in the ring. Those of a
/// queue that is not attached are skipped. So after a QP is destroyed, poll the ring empty before
/// attaching another that may have the same number.
class alignas(os::cache_line) CompletionRing {
 public:
  /// Takes over a CQ that no QP uses yet, and puts itself in its cq_context. Throws Error.
  explicit CompletionRing(ibv_cq* cq);
  CompletionRing(const CompletionRing&) = delete;
  CompletionRing& operator=(const CompletionRing&) = delete;

  /// Gives a work queue its consumer before its first completion, or takes it away after its last.
  static void attach(const ibv_qp* qp, Direction direction, Consumer& consumer);
  static void detach(const ibv_qp* qp, Direction direction);

  /// Passes up to `most` CQEs to their consumers, and returns how many. `most` is from 1 to
  /// batch_size.
  [[gnu::always_inline]] std::size_t poll(Batch& batch, std::size_t most) {
    const Completion* entry = next_;
    std::size_t count = 0;
    while (consume(*entry, batch)) {
      if (entry == last_) [[unlikely]] {
        entry = first_;
        owner_ ^= 1;
      } else {
        entry = reinterpret_cast<const Completion*>(reinterpret_cast<const std::byte*>(entry) +
                                                    entry_size_);
      }
      if (++count == most) break;
    }
    if (count == 0) return 0;
    next_ = entry;
    const std::uint32_t position = position_ += static_cast<std::uint32_t>(count);
    // The card may overwrite the CQEs as soon as it sees the new consumer index, so finish reading.
    order_after_reads();
    record_[completions_consumed_word] = htobe32(position & position_mask);
    return count;
  }

  /// As ibv_poll_cq, for a CQ whose consumers all append their CQEs to the batch.
  std::size_t poll(std::span<ibv_wc> completions);

  /// Replaces ibv_req_notify_cq, which would use libmlx5's stale consumer index.
  void arm();
  /// Call this for each event that the CQ's channel gives.
  void count_event() { ++events_; }

 private:
  static constexpr std::uint32_t position_mask = 0xffffff;

  static ConsumerTable& table_for(const ibv_qp* qp, Direction direction);

  /// Returns false if the card has yet to write the CQE.
  [[gnu::always_inline]] bool consume(const Completion& entry, Batch& batch) {
    const unsigned state =
        *static_cast<const volatile std::uint8_t*>(&entry.kind_and_owner) ^ owner_;
    if ((state & 1) != 0) return false;
    order_after_reads();
    const auto kind = static_cast<CompletionKind>(state >> 4);
    if (kind == CompletionKind::receive) {
      receives_.find(Direction::receive, entry.qp_number()).on_message(entry, batch);
    } else if (kind == CompletionKind::send) [[likely]] {
      sends_.find(Direction::send, entry.qp_number()).on_sent(entry, batch);
    } else {
      consume_other(entry, batch);
    }
    return true;
  }
  void consume_other(const Completion& entry, Batch& batch);

  const Completion* next_;
  /// The owner bit that the card writes on this pass through the ring.
  std::uint32_t owner_ = 0;
  std::uint32_t position_ = 0;
  const Completion* first_;
  const Completion* last_;
  /// This is 64 or 128. A larger CQE has its fields in its second half.
  std::size_t entry_size_;
  volatile std::uint32_t* record_;
  ConsumerTable sends_;
  ConsumerTable receives_;

  volatile std::uint64_t* arming_register_;
  std::uint32_t number_;
  std::uint32_t events_ = 0;
};

}  // namespace ibrelay::mlx5
