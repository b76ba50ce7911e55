#pragma once

#include <algorithm>
#include <cstring>

#include "rdma/mlx5/barriers.hpp"
#include "rdma/mlx5/format.hpp"
#include "rdma/mlx5/provider.hpp"
#include "rdma/queues/queues.hpp"

// A ConnectX's work queues, written without libmlx5. queues/verbs.hpp explains the calls. No post
// here can fail, and none checks for room: a task never has more in flight than its QP's depth.
namespace ibrelay::mlx5 {

class SendRing;
class ReceiveRing;

/// The data path of a task that is the Consumer of its own CQEs. A work queue completes in order,
/// so such a task needs no wr_id, and these queues ignore it.
struct Rings {
  using SendQueue = SendRing;
  using ReceiveQueue = ReceiveRing;
};

inline DataSegment data_segment_for(const ibv_sge& buffer) {
  return {htobe32(buffer.length), htobe32(buffer.lkey), htobe64(buffer.addr)};
}

class SendRing {
 public:
  class Chain;

  explicit SendRing(const queues::Leg& leg) : SendRing(leg, rings_of(leg.qp)) {}

  [[nodiscard]] std::uint32_t lkey() const { return be32toh(big_endian_key_); }
  void set_lkey(std::uint32_t lkey) { big_endian_key_ = htobe32(lkey); }

  /// The index of the next WQE, as a CQE would give it. Only inline data makes a WQE take up more
  /// than one index.
  [[nodiscard]] std::uint16_t position() const { return position_; }
  /// How many indexes the held WQEs take up.
  [[nodiscard]] std::uint16_t held() const {
    return static_cast<std::uint16_t>(position_ - posted_);
  }
  [[nodiscard]] std::uint32_t size() const { return mask_ + 1U; }

  /// Call this some time before post_held(). Otherwise its barrier would wait for a cache miss on
  /// the doorbell record, for one connection after another.
  void prefetch_record() const { __builtin_prefetch(const_cast<std::uint32_t*>(record_), 1); }
  [[nodiscard]] bool is_holding() const { return position_ != posted_; }
  void signal_held() { last_held().flags |= ControlSegment::signalled; }
  void abandon_held() { position_ = posted_; }
  queues::PostError post_as_held() { return post(position_, last_held().header); }
  queues::PostError post_held(std::uint32_t last_flags = ControlSegment::signalled) {
    last_held().flags |= last_flags;
    return post_as_held();
  }

 private:
  static constexpr std::uint32_t plain_segments = 2;

  SendRing(const queues::Leg& leg, const QpRings& rings)
      : start_(rings.send_blocks),
        record_(&rings.record[sends_posted_word]),
        doorbell_(rings.doorbell),
        big_endian_key_(htobe32(leg.lkey)),
        qp_field_(htobe32(leg.qp->qp_num << 8 | plain_segments)),
        mask_(static_cast<std::uint16_t>(rings.send_block_count - 1)) {}

  ControlSegment& last_held() {
    return *reinterpret_cast<ControlSegment*>(start_ + std::size_t{last_held_} * block_size);
  }
  queues::PostError post(std::uint16_t end, std::uint64_t last_header) {
    posted_ = position_ = end;
    order_writes_to_memory();
    *record_ = htobe32(end);
    ring_doorbell(doorbell_, last_header);
    return {};
  }

  std::byte* start_;
  volatile std::uint32_t* record_;
  volatile std::uint64_t* doorbell_;
  std::uint32_t big_endian_key_;
  /// The second word of the header of a plain send.
  std::uint32_t qp_field_;
  std::uint16_t mask_;
  std::uint16_t position_ = 0;
  /// The index that the doorbell record has.
  std::uint16_t posted_ = 0;
  /// The block at which the last held WQE starts.
  std::uint16_t last_held_ = 0;
};

/// Writes WQEs straight into the ring. The card does not read them until the doorbell is rung.
class SendRing::Chain {
 public:
  Chain(SendRing& queue, queues::Scratch& /*scratch*/)
      : queue_(queue),
        start_(queue.start_),
        mask_(queue.mask_),
        qp_field_(queue.qp_field_),
        position_(queue.position_) {}

  /// The index of the next WQE, and the block at which it will start.
  [[nodiscard]] std::uint16_t position() const { return static_cast<std::uint16_t>(position_); }
  [[nodiscard]] std::uint32_t next_block() const { return position_ & mask_; }
  [[nodiscard]] bool empty() const { return length_ == 0; }
  /// A ring takes a longer chain too, but verbs does not.
  [[nodiscard]] bool has_room_for(std::size_t count) const {
    return length_ + count <= queues::batch_size;
  }

  [[gnu::always_inline]] void send(std::uint64_t id, ibv_sge buffer, unsigned flags) {
    add({.id = id, .buffer = buffer, .flags = flags});
  }
  [[gnu::always_inline]] void add(const queues::SendRequest& request) {
    const std::size_t segments = begin(request);
    if (request.buffer.length == 0) [[unlikely]] {
      return finish(request, segments);
    }
    put(segments, data_segment_for(request.buffer));
    finish(request, segments + 1);
  }
  void add_inline(const queues::SendRequest& request) {
    const std::size_t segments = begin(request);
    finish(request, segments + put_payload(segments, request.buffer));
  }
  void add_atomic(const queues::SendRequest& request, std::uint64_t compare_add,
                  std::uint64_t swap) {
    std::size_t segments = begin(request);
    put(segments++, request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP
                        ? AtomicSegment{htobe64(swap), htobe64(compare_add)}
                        : AtomicSegment{htobe64(compare_add), 0});
    put(segments++, data_segment_for(request.buffer));
    finish(request, segments);
  }
  void signal_last() { last_->flags |= ControlSegment::signalled; }
  void signal_last_unposted() {
    if (!empty()) return signal_last();
    if (queue_.is_holding()) queue_.signal_held();
  }

  queues::PostError post() {
    IBRELAY_CHECK(!empty());
    length_ = 0;
    return queue_.post(position(), last_->header);
  }
  void abandon() {
    position_ = queue_.position_;
    length_ = 0;
  }
  void hold() {
    IBRELAY_CHECK(!empty());
    queue_.position_ = position();
    queue_.last_held_ = static_cast<std::uint16_t>(last_block_);
  }

 private:
  static constexpr Opcode opcode_for(ibv_wr_opcode opcode) {
    switch (opcode) {
      case IBV_WR_RDMA_WRITE: return Opcode::write;
      case IBV_WR_RDMA_WRITE_WITH_IMM: return Opcode::write_with_immediate;
      case IBV_WR_SEND_WITH_IMM: return Opcode::send_with_immediate;
      case IBV_WR_SEND_WITH_INV: return Opcode::send_with_invalidate;
      case IBV_WR_RDMA_READ: return Opcode::read;
      case IBV_WR_ATOMIC_CMP_AND_SWP: return Opcode::compare_and_swap;
      case IBV_WR_ATOMIC_FETCH_AND_ADD: return Opcode::fetch_and_add;
      default: return Opcode::send;
    }
  }
  static constexpr bool names_remote_memory(ibv_wr_opcode opcode) {
    return opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM &&
           opcode != IBV_WR_SEND_WITH_INV;
  }
  static std::uint32_t immediate_of(const queues::SendRequest& request) {
    if (request.opcode == IBV_WR_SEND_WITH_INV) return htobe32(request.immediate);
    const bool has_one =
        request.opcode == IBV_WR_SEND_WITH_IMM || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    return has_one ? request.immediate : 0;
  }

  /// Writes the segments before a WQE's data, except for the header, which finish() writes. Returns
  /// the number of segments used.
  [[gnu::always_inline]] std::size_t begin(const queues::SendRequest& request) {
    last_block_ = next_block();
    last_ = reinterpret_cast<ControlSegment*>(start_ + std::size_t{last_block_} * block_size);
    last_->flags = ((request.flags & IBV_SEND_SIGNALED) != 0 ? ControlSegment::signalled : 0) |
                   ((request.flags & IBV_SEND_SOLICITED) != 0 ? ControlSegment::solicited : 0);
    last_->immediate = immediate_of(request);
    if (!names_remote_memory(request.opcode)) return 1;
    put(1, RemoteSegment{htobe64(request.remote_address), htobe32(request.remote_key), 0});
    return 2;
  }
  [[gnu::always_inline]] void finish(const queues::SendRequest& request, std::size_t segments) {
    const auto opcode = static_cast<std::uint32_t>(opcode_for(request.opcode));
    last_->header = std::bit_cast<std::uint64_t>(
        std::array{htobe32(std::uint32_t{position()} << 8) | htobe32(opcode),
                   qp_field_ ^ htobe32(static_cast<std::uint32_t>(segments) ^ plain_segments)});
    position_ += static_cast<std::uint32_t>((segments * segment_size - 1) / block_size + 1);
    ++length_;
  }

  template <typename Segment>
  void put(std::size_t index, const Segment& segment) {
    *reinterpret_cast<Segment*>(last_ + index) = segment;
  }
  /// Copies a payload, which may wrap round the end of the ring. Returns the segments used.
  std::size_t put_payload(std::size_t index, const ibv_sge& buffer) {
    if (buffer.length == 0) return 0;
    auto* const prefix = reinterpret_cast<std::uint32_t*>(last_ + index);
    *prefix = htobe32(buffer.length | DataSegment::is_inline);
    auto* const place = reinterpret_cast<std::byte*>(prefix + 1);
    const auto room = static_cast<std::size_t>(start_ + (mask_ + 1U) * block_size - place);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
    const auto* const payload = reinterpret_cast<const std::byte*>(buffer.addr);
    std::memcpy(place, payload, std::min<std::size_t>(buffer.length, room));
    if (buffer.length > room) std::memcpy(start_, payload + room, buffer.length - room);
    return (sizeof(*prefix) + buffer.length - 1) / segment_size + 1;
  }

  // These copy the queue's fields, so that they stay in registers while the ring is written.
  SendRing& queue_;
  std::byte* start_;
  std::uint32_t mask_;
  std::uint32_t qp_field_;
  std::uint32_t position_;
  std::uint32_t last_block_ = 0;
  std::size_t length_ = 0;
  ControlSegment* last_ = nullptr;
};

/// Receives need no doorbell, since the card reads the doorbell record when a message arrives.
class ReceiveRing {
 public:
  explicit ReceiveRing(const queues::Leg& leg) : ReceiveRing(leg, rings_of(leg.qp)) {}

  void set_lkey(std::uint32_t lkey) { big_endian_key_ = htobe32(lkey); }
  /// The index of the next WQE.
  [[nodiscard]] std::uint32_t position() const { return be32toh(*record_); }
  [[nodiscard]] std::uint32_t size() const { return mask_ + 1; }

  /// The buffer of the WQE with this index, which must not have been reused.
  [[nodiscard]] std::uint64_t address_at(std::uint32_t index) const {
    return be64toh(entries_[index & mask_].address);
  }

  [[gnu::always_inline]] int post(queues::Scratch& /*scratch*/, std::size_t count,
                                  std::uint32_t size, auto&& next) {
    IBRELAY_CHECK(size != 0);
    const DataSegment model{htobe32(size), big_endian_key_};
    DataSegment* const entries = entries_;
    const std::uint32_t mask = mask_;
    volatile std::uint32_t* const record = record_;
    std::uint32_t end = be32toh(*record);
    do {
      entries[end++ & mask] = {model.length, model.key, htobe64(next().address)};
    } while (--count != 0);
    publish(record, static_cast<std::uint16_t>(end));
    return 0;
  }

  /// Posts the WQEs before index `end` as they stand. The card never writes to a WQE, so one that
  /// would be the same as on the last pass through the ring need not be written again.
  void post_through(std::uint16_t end) { publish(record_, end); }

 private:
  static void publish(volatile std::uint32_t* record, std::uint16_t end) {
    order_writes_to_memory();
    *record = htobe32(end);
  }

  ReceiveRing(const queues::Leg& leg, const QpRings& rings)
      : record_(&rings.record[receives_posted_word]),
        entries_(reinterpret_cast<DataSegment*>(rings.receive_entries)),
        mask_(rings.receive_entry_count - 1),
        big_endian_key_(htobe32(leg.lkey)) {}

  volatile std::uint32_t* record_;
  DataSegment* entries_;
  std::uint32_t mask_;
  std::uint32_t big_endian_key_;
};

}  // namespace ibrelay::mlx5
