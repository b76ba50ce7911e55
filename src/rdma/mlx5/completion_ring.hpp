#pragma once

#include <span>

#include "base/os/mailbox.hpp"
#include "rdma/mlx5/format.hpp"
#include "rdma/mlx5/provider.hpp"
#include "rdma/mlx5/work_queue_table.hpp"

namespace ibrelay::mlx5 {

/// Polls and arms a CQ without libmlx5. One thread uses it.
///
/// A CQE has no wr_id, only its QP's number, and a destroyed QP's CQEs stay in the ring. Those of a
/// queue that is not attached are skipped. So after a QP is destroyed, poll the ring empty before
/// attaching another that may have the same number.
class alignas(os::cache_line) CompletionRing {
 public:
  enum class Direction : std::uint8_t { send, receive };

  /// Takes over a CQ that no QP uses yet, and puts itself in its cq_context. Throws Error.
  explicit CompletionRing(ibv_cq* cq);
  CompletionRing(const CompletionRing&) = delete;
  CompletionRing& operator=(const CompletionRing&) = delete;

  static CompletionRing& of(const ibv_cq* cq) {
    return *static_cast<CompletionRing*>(cq->cq_context);
  }

  /// Registers a work queue, before its first completion. `ids` holds the wr_id of each WQE.
  void attach(std::uint32_t qp_number, Direction direction, std::span<const std::uint64_t> ids);
  void detach(std::uint32_t qp_number, Direction direction);

  /// As ibv_poll_cq, for reliable connections. It leaves out the fields that only datagrams have.
  std::size_t poll(std::span<ibv_wc> completions) {
    if (!cursor_.is_ready()) return 0;
    return static_cast<std::size_t>(
        poll_ready(completions.data(), completions.data() + completions.size()) -
        completions.data());
  }

  /// Replaces ibv_req_notify_cq, which would use libmlx5's stale consumer index.
  void arm();
  /// Call this for each event that the CQ's channel gives.
  void count_event() { ++events_; }

 private:
  /// The next entry to read.
  struct Cursor {
    [[nodiscard]] std::uint8_t kind_and_owner() const {
      return *static_cast<const volatile std::uint8_t*>(&entry->kind_and_owner);
    }
    [[nodiscard]] bool is_ready() const { return ((kind_and_owner() ^ owner) & 1) == 0; }

    const Completion* entry;
    std::uint32_t position = 0;
    /// The owner bit that the card writes on this pass through the ring.
    std::uint32_t owner = 0;
  };

  static std::uint32_t key_of(std::uint32_t qp_number, Direction direction) {
    return qp_number << 1 | static_cast<std::uint32_t>(direction);
  }
  void advance(Cursor& cursor) const;
  /// Polls when at least one CQE is ready. Returns the end of the completions that it wrote.
  ibv_wc* poll_ready(ibv_wc* next, const ibv_wc* end);
  ibv_wc* decode_plain_receives(Cursor& cursor, WorkQueueTable::Queue& queue, ibv_wc* completion,
                                const ibv_wc* end) const;
  bool decode_any(const Completion& entry, ibv_wc& completion);

  Cursor cursor_{};
  const Completion* first_;
  const Completion* last_;
  /// The distance between CQEs, in units of 64 bytes: 2 if they have 128 bytes, and otherwise 1.
  std::size_t stride_;
  WorkQueueTable queues_;
  volatile std::uint32_t* record_;

  volatile std::uint64_t* arming_register_;
  std::uint32_t number_;
  std::uint32_t events_ = 0;
};

}  // namespace ibrelay::mlx5
