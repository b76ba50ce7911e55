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
    unsigned state = state_of(*entry);
    if (!is_ready(state)) return 0;
    std::size_t count = 0;
    // This passes one CQE, and returns whether there is another to take.
    const auto advance = [&] {
      if (entry == last_) [[unlikely]] {
        entry = first_;
        owner_ ^= 1;
      } else {
        entry = moved(entry, entry_size_);
      }
      return ++count != most && is_ready(state = state_of(*entry));
    };
    for (bool has_more = true; has_more;) {
      order_after_reads();
      if (kind_in(state) == CompletionKind::receive) {
        receives_.find(Direction::receive, entry->qp_number()).on_message(*entry, batch);
        if (!advance()) break;
        if (entry == first_ || !continues_run(*entry, state)) continue;
        const Run run = consume_run(*entry, most - count, batch);
        entry = &run[run.count - 1];
        count += run.count - 1;
      } else if (kind_in(state) == CompletionKind::send) [[likely]] {
        sends_.find(Direction::send, entry->qp_number()).on_sent(*entry, batch);
      } else {
        consume_other(*entry, batch);
      }
      has_more = advance();
    }
    next_ = entry;
    const std::uint32_t position = position_ += static_cast<std::uint32_t>(count);
    // The card may overwrite the CQEs as soon as it sees the new consumer index, so finish reading.
    order_after_reads();
    record_[completions_consumed_word] = htobe32(position & position_mask);
    // This spares the caller a second test for an empty poll.
    if (count == 0) __builtin_unreachable();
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

  /// A CQE's last byte, with its lowest bit clear if the card has written it on this pass.
  [[nodiscard]] unsigned state_of(const Completion& entry) const {
    return *static_cast<const volatile std::uint8_t*>(&entry.kind_and_owner) ^ owner_;
  }
  static bool is_ready(unsigned state) { return (state & 1) == 0; }
  static CompletionKind kind_in(unsigned state) { return static_cast<CompletionKind>(state >> 4); }
  static const Completion* moved(const Completion* entry, std::ptrdiff_t bytes) {
    return reinterpret_cast<const Completion*>(reinterpret_cast<const std::byte*>(entry) + bytes);
  }
  /// Whether `entry` is a plain receive on the same QP as the CQE before it. It must be ready, and
  /// not be the first of the ring.
  [[nodiscard]] bool continues_run(const Completion& entry, unsigned state) const {
    order_after_reads();
    return entry.opcode_and_qp == moved(&entry, -entry_size_)->opcode_and_qp &&
           kind_in(state) == CompletionKind::receive;
  }

  /// Consumes `first` and the rest of its run, as far as the end of the ring.
  Run consume_run(const Completion& first, std::size_t most, Batch& batch);
  void consume_other(const Completion& entry, Batch& batch);

  const Completion* next_;
  /// The owner bit that the card writes on this pass through the ring.
  std::uint32_t owner_ = 0;
  std::uint32_t position_ = 0;
  const Completion* first_;
  const Completion* last_;
  /// This is 64 or 128. A larger CQE has its fields in its second half.
  std::ptrdiff_t entry_size_;
  volatile std::uint32_t* record_;
  ConsumerTable sends_;
  ConsumerTable receives_;

  volatile std::uint64_t* arming_register_;
  std::uint32_t number_;
  std::uint32_t events_ = 0;
};

}  // namespace ibrelay::mlx5
