#pragma once

#include <algorithm>
#include <cstring>
#include <memory>

#include "rdma/mlx5/barriers.hpp"
#include "rdma/mlx5/completion_ring.hpp"
#include "rdma/queues/queues.hpp"

// The data path that writes a ConnectX's work queues itself. queues/verbs.hpp explains the calls.
// No post here can fail, and none checks for room: a task never has more in flight than its QP's
// depth.
namespace ibrelay::mlx5 {

struct Direct {
  class SendQueue;
  class ReceiveQueue;
};

/// What both kinds of work queue have: a ring, and the wr_id of each of its positions.
class WorkRing {
 public:
  [[nodiscard]] std::uint32_t lkey() const { return lkey_; }
  void set_lkey(std::uint32_t lkey) { lkey_ = lkey; }

  void attach() { completions().attach(qp_->qp_num, direction_, {ids_.get(), mask_ + 1U}); }
  void detach() { completions().detach(qp_->qp_num, direction_); }

 protected:
  using Direction = CompletionRing::Direction;

  WorkRing(const queues::Leg& leg, Direction direction, const QpRings& rings)
      : start_(direction == Direction::send ? rings.send_blocks : rings.receive_entries),
        mask_((direction == Direction::send ? rings.send_block_count : rings.receive_entry_count) -
              1),
        ids_(std::make_unique<std::uint64_t[]>(mask_ + 1U)),
        record_(
            &rings.record[direction == Direction::send ? sends_posted_word : receives_posted_word]),
        qp_(leg.qp),
        lkey_(leg.lkey),
        direction_(direction) {}

  /// Updates the doorbell record, which tells the card that the WQEs before `position` are written.
  void publish(std::uint32_t position) {
    position_ = position;
    order_writes_to_memory();
    *record_ = htobe32(position & UINT16_MAX);
  }

  std::byte* start_;
  std::uint32_t mask_;
  /// The index of the next WQE. It runs freely, and the card sees its low 16 bits.
  std::uint32_t position_ = 0;
  std::unique_ptr<std::uint64_t[]> ids_;
  volatile std::uint32_t* record_;

 private:
  [[nodiscard]] CompletionRing& completions() const {
    return CompletionRing::of(direction_ == Direction::send ? qp_->send_cq : qp_->recv_cq);
  }

  ibv_qp* qp_;
  std::uint32_t lkey_;
  Direction direction_;
};

inline DataSegment data_segment_for(const ibv_sge& buffer) {
  return {htobe32(buffer.length), htobe32(buffer.lkey), htobe64(buffer.addr)};
}

class Direct::SendQueue : public WorkRing {
 public:
  class Chain;

  explicit SendQueue(const queues::Leg& leg) : SendQueue(leg, rings_of(leg.qp)) {}

  queues::PostError post_held() {
    last_->flags |= ControlSegment::signalled;
    return post(position_, last_->header);
  }

 private:
  queues::PostError post(std::uint32_t end, std::uint64_t last_header) {
    publish(end);
    ring_doorbell(doorbell_, last_header);
    return {};
  }

  SendQueue(const queues::Leg& leg, const QpRings& rings)
      : WorkRing(leg, Direction::send, rings),
        doorbell_(rings.doorbell),
        qp_field_(leg.qp->qp_num << 8) {}

  ControlSegment* last_ = nullptr;
  volatile std::uint64_t* doorbell_;
  std::uint32_t qp_field_;
};

/// Writes WQEs straight into the ring. The card does not read them until the doorbell is rung.
class Direct::SendQueue::Chain {
 public:
  Chain(SendQueue& queue, queues::Scratch& /*scratch*/)
      : queue_(queue),
        start_(queue.start_),
        ids_(queue.ids_.get()),
        mask_(queue.mask_),
        qp_field_(queue.qp_field_),
        position_(queue.position_) {}

  [[nodiscard]] bool empty() const { return length_ == 0; }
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

  queues::PostError post() {
    IBRELAY_CHECK(!empty());
    length_ = 0;
    return queue_.post(position_, last_->header);
  }
  void abandon() {
    position_ = queue_.position_;
    length_ = 0;
  }
  void hold() {
    // Prefetch the doorbell record. Otherwise the barrier in post_held() would wait for a cache
    // miss on it, for one connection after another.
    __builtin_prefetch(const_cast<std::uint32_t*>(queue_.record_), 1);
    IBRELAY_CHECK(!empty());
    queue_.position_ = position_;
    queue_.last_ = last_;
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
    IBRELAY_CHECK(has_room_for(1));
    ids_[position_ & mask_] = request.id;
    last_ = reinterpret_cast<ControlSegment*>(start_ + (position_ & mask_) * block_size);
    last_->flags = ((request.flags & IBV_SEND_SIGNALED) != 0 ? ControlSegment::signalled : 0) |
                   ((request.flags & IBV_SEND_SOLICITED) != 0 ? ControlSegment::solicited : 0);
    last_->immediate = immediate_of(request);
    if (!names_remote_memory(request.opcode)) return 1;
    put(1, RemoteSegment{htobe64(request.remote_address), htobe32(request.remote_key), 0});
    return 2;
  }
  [[gnu::always_inline]] void finish(const queues::SendRequest& request, std::size_t segments) {
    const auto opcode = static_cast<std::uint32_t>(opcode_for(request.opcode));
    const std::uint32_t first_word = (position_ & UINT16_MAX) << 8 | opcode;
    const auto second_word = static_cast<std::uint32_t>(qp_field_ | segments);
    last_->header =
        std::bit_cast<std::uint64_t>(std::array{htobe32(first_word), htobe32(second_word)});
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
  SendQueue& queue_;
  std::byte* start_;
  std::uint64_t* ids_;
  std::uint32_t mask_;
  std::uint32_t qp_field_;
  std::uint32_t position_;
  std::size_t length_ = 0;
  ControlSegment* last_ = nullptr;
};

class Direct::ReceiveQueue : public WorkRing {
 public:
  explicit ReceiveQueue(const queues::Leg& leg)
      : WorkRing(leg, Direction::receive, rings_of(leg.qp)) {}

  /// Receives need no doorbell, since the card reads the doorbell record when a message arrives.
  [[gnu::always_inline]] int post(queues::Scratch& /*scratch*/, std::size_t count,
                                  std::uint32_t size, auto&& next) {
    IBRELAY_CHECK(size != 0);
    const DataSegment model = data_segment_for({0, size, lkey()});
    auto* const entries = reinterpret_cast<DataSegment*>(start_);
    std::uint64_t* const ids = ids_.get();
    const std::uint32_t mask = mask_;
    std::uint32_t position = position_;
    do {
      const queues::ReceiveRequest request = next();
      ids[position & mask] = request.id;
      entries[position++ & mask] = {model.length, model.key, htobe64(request.address)};
    } while (--count != 0);
    publish(position);
    return 0;
  }
};

}  // namespace ibrelay::mlx5
