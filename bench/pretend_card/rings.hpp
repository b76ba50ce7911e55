#pragma once

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

// A ConnectX's side of its rings: it reads work queues and writes completions. It takes their
// layout from libmlx5's header and not from the relay's, and throws wherever a card would
// misbehave.
namespace ibrelay::pretend_card {

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

[[noreturn, gnu::cold]] void violate(const char* rule);

inline void require(bool holds, const char* rule) {
  if (!holds) [[unlikely]] {
    violate(rule);
  }
}

inline std::uint32_t read_record(const volatile __be32* record) { return be32toh(*record); }

/// How a completion names its QP.
struct QpIdentity {
  std::uint32_t number = 0;
  std::uint32_t user_index = 0;
};

class CompletionRing {
 public:
  explicit CompletionRing(const mlx5dv_cq& cq);

  /// Entries that have been written, and that the driver has yet to give back.
  [[nodiscard]] std::uint32_t unconsumed() const {
    return (produced_ - read_record(&record_[0])) & 0xffffff;
  }

  /// Writes up to `count` entries for plain messages, for as long as `next_length` gives a length.
  /// Returns how many.
  [[gnu::always_inline]] std::uint32_t add_messages(QpIdentity qp, std::uint32_t count,
                                                    auto&& next_length) {
    require(unconsumed() + count <= count_, "a CQ overran");
    CompletionRing ring = *this;
    for (; count != 0; --count) {
      const std::optional<std::uint32_t> length = next_length();
      if (!length) break;
      mlx5_cqe64& entry = ring.next_entry(qp, 0);
      entry.byte_cnt = htobe32(*length);
      ring.hand_over(entry, MLX5_CQE_RESP_SEND);
    }
    return ring.produced_ - std::exchange(produced_, ring.produced_);
  }

  /// Takes the next entry, for the caller to fill in and then to hand_over().
  mlx5_cqe64& begin(QpIdentity qp, std::uint8_t send_opcode, std::uint16_t position) {
    require(unconsumed() < count_, "a CQ overran");
    mlx5_cqe64& entry = next_entry(qp, send_opcode);
    entry.wqe_counter = htobe16(position);
    return entry;
  }
  void hand_over(mlx5_cqe64& entry, unsigned kind) {
    const bool owner = (produced_++ & count_) != 0;
    __atomic_store_n(&entry.op_own, static_cast<std::uint8_t>(kind << 4 | owner), __ATOMIC_RELEASE);
  }
  void hand_over_error(mlx5_cqe64& entry, unsigned kind, ibv_wc_status status);

  /// Whether the CQ's channel is due an event. That uses up the driver's request for one.
  bool take_event();

 private:
  mlx5_cqe64& next_entry(QpIdentity qp, std::uint8_t send_opcode) {
    mlx5_cqe64& entry = first_[std::size_t{produced_ & (count_ - 1)} << is_wide_];
    entry.srqn_uidx = htobe32(qp.user_index);
    entry.sop_drop_qpn = htobe32(std::uint32_t{send_opcode} << 24 | qp.number);
    return entry;
  }
  void read_arming_register();

  mlx5_cqe64* first_;
  std::uint32_t count_;
  std::uint32_t is_wide_;
  std::uint32_t produced_ = 0;
  const volatile __be32* record_;

  std::uint64_t* arming_register_;
  std::uint32_t number_;
  std::uint32_t events_ = 0;
  bool is_armed_ = false;
  std::uint32_t armed_at_ = 0;
};

/// One request from a send queue.
struct SendEntry {
  std::uint16_t position;
  std::uint8_t opcode;
  std::uint8_t flags;
  const mlx5_wqe_ctrl_seg* control;
  /// Null where the request has none.
  const mlx5_wqe_raddr_seg* remote;
  const mlx5_wqe_atomic_seg* atomic;
  /// For an inline request, this names the card's copy of the payload, and has no key.
  ibv_sge buffer;
  bool is_inline;

  [[nodiscard]] bool is_signalled() const { return (flags & MLX5_WQE_CTRL_CQ_UPDATE) != 0; }
  /// The request as verbs would put it, but for its wr_id. It points at `buffer`.
  ibv_send_wr as_request();
};

class SendRing {
 public:
  SendRing(const mlx5dv_qp& qp, QpIdentity identity, CompletionRing& completions,
           ibv_qp_type type = IBV_QPT_RC);

  /// Visits the new entries before the doorbell record. QPs that share a register overwrite each
  /// other's doorbells in memory, so this is for them.
  [[gnu::always_inline]] void read_recorded(auto&& visit) {
    const std::uint16_t end = recorded_end();
    read_plain_entries(end, visit);
    while (next_ != end) [[unlikely]] {
        visit(read_entry(end));
      }
  }
  /// Visits the new entries up to the one that the doorbell names, and none if it has not rung.
  void read_rung(auto&& visit) {
    const std::uint64_t doorbell = take_doorbell();
    if (doorbell == 0) return;
    const std::uint16_t end = recorded_end();
    for (bool was_named = false; !was_named;) {
      require(next_ != end, "a doorbell names no entry before the doorbell record");
      was_named = header_at(next_) == doorbell;
      visit(read_entry(end));
    }
  }

  /// `fetched` is the length of a read.
  void complete(std::uint16_t position, std::uint8_t opcode, ibv_wc_status status = IBV_WC_SUCCESS,
                std::uint32_t fetched = 0) {
    oldest_ = position;
    mlx5_cqe64& entry = completions_->begin(identity_, opcode, position);
    entry.byte_cnt = htobe32(fetched);
    status == IBV_WC_SUCCESS ? completions_->hand_over(entry, MLX5_CQE_REQ)
                             : completions_->hand_over_error(entry, MLX5_CQE_REQ_ERR, status);
  }

 private:
  [[nodiscard]] std::uint16_t recorded_end() const {
    const auto end = static_cast<std::uint16_t>(read_record(record_));
    require(static_cast<std::uint16_t>(end - oldest_ - 1) <= count_, "a send queue overran");
    return end;
  }
  [[nodiscard]] const std::byte* block_at(std::uint16_t position) const {
    return start_ + std::size_t{position & (count_ - 1)} * MLX5_SEND_WQE_BB;
  }
  [[nodiscard]] std::uint64_t header_at(std::uint16_t position) const {
    return be64toh(*reinterpret_cast<const __be64*>(block_at(position)));
  }
  std::uint64_t take_doorbell();

  /// A short cut for sends, writes and reads of one buffer, so that the card costs a benchmark
  /// little.
  [[gnu::always_inline]] void read_plain_entries(std::uint16_t end, auto&& visit) {
    const auto kind = [](std::uint64_t opcode, unsigned segments) {
      return opcode << 32 | segments;
    };
    const std::byte* const start = start_;
    const std::uint32_t mask = count_ - 1;
    const std::uint64_t qp_field = identity_.number << 8;
    std::uint16_t position = next_;
    for (; position != end; ++position) {
      const auto* control = reinterpret_cast<const mlx5_wqe_ctrl_seg*>(
          start + std::size_t{position & mask} * MLX5_SEND_WQE_BB);
      const std::uint64_t found = be64toh(*reinterpret_cast<const __be64*>(control)) ^
                                  (std::uint64_t{position} << 40 | qp_field);
      const auto* data = reinterpret_cast<const mlx5_wqe_data_seg*>(control + 1);
      const mlx5_wqe_raddr_seg* remote = nullptr;
      if (found != kind(MLX5_OPCODE_SEND, 2)) {
        if (found != kind(MLX5_OPCODE_RDMA_WRITE, 3) && found != kind(MLX5_OPCODE_RDMA_READ, 3))
          break;
        remote = reinterpret_cast<const mlx5_wqe_raddr_seg*>(data++);
      }
      const std::uint32_t length = be32toh(data->byte_count);
      if (static_cast<std::int32_t>(length) <= 0) break;
      visit(SendEntry{position,
                      static_cast<std::uint8_t>(found >> 32),
                      control->fm_ce_se,
                      control,
                      remote,
                      nullptr,
                      {be64toh(data->addr), length, be32toh(data->lkey)}});
    }
    next_ = position;
  }
  SendEntry read_entry(std::uint16_t end);
  ibv_sge copy_inline(const std::byte* start, std::uint32_t length);

  const std::byte* start_;
  std::uint32_t count_;
  std::uint16_t next_ = 0;
  /// The last entry that has completed.
  std::uint16_t oldest_ = UINT16_MAX;
  const volatile __be32* record_;
  QpIdentity identity_;
  CompletionRing* completions_;
  std::uint64_t* doorbell_;
  std::uint32_t doorbell_half_size_;
  ibv_qp_type type_;
  std::vector<std::byte> inline_payload_;
};

class ReceiveRing {
 public:
  ReceiveRing(const mlx5dv_qp& qp, QpIdentity identity, CompletionRing& completions);

  /// The receives that are posted and have not completed.
  [[nodiscard]] std::uint16_t posted() const {
    const auto count = static_cast<std::uint16_t>(read_record(record_) - oldest_);
    require(count <= count_, "a receive queue overran");
    return count;
  }
  /// The buffer of one of those, counting from the oldest.
  [[nodiscard]] ibv_sge buffer(std::uint32_t index) const {
    const mlx5_wqe_data_seg& entry = entries_[(oldest_ + index) & (count_ - 1)];
    require(entry.byte_count != 0, "a receive of length zero, which means 2 GiB");
    return {be64toh(entry.addr), be32toh(entry.byte_count), be32toh(entry.lkey)};
  }

  /// Completes up to `most` receives with plain messages. `fill` is given each buffer, and returns
  /// the message's length or else nothing. Returns how many it completed.
  [[gnu::always_inline]] std::uint32_t deliver(std::uint32_t most, auto&& fill) {
    const std::uint32_t count = completions_->add_messages(
        identity_, std::min<std::uint32_t>(most, posted()),
        [&fill, ring = *this, index = 0U]() mutable { return fill(ring.buffer(index++)); });
    oldest_ = static_cast<std::uint16_t>(oldest_ + count);
    return count;
  }
  /// Completes the oldest receive.
  void complete(const ibv_wc& result);

  [[nodiscard]] const CompletionRing& completions() const { return *completions_; }

 private:
  const mlx5_wqe_data_seg* entries_;
  std::uint32_t count_;
  std::uint16_t oldest_ = 0;
  const volatile __be32* record_;
  QpIdentity identity_;
  CompletionRing* completions_;
};

}  // namespace ibrelay::pretend_card
