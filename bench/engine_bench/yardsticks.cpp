#include "engine_bench/yardsticks.hpp"

#include <deque>
#include "engine_bench/device.hpp"
#include "rdma/mlx5/barriers.hpp"
#include "rdma/queues/verbs.hpp"
#include "worker/circuit/two_lane_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::both_sides;
using worker::PerSide;
using worker::Side;

constexpr std::uint32_t yardstick_window = 64;

/// The QPs and memory of a connection, with no tasks. Each QP has one CQ.
class BareCircuit final : public worker::TwoLaneCircuit {
 public:
  BareCircuit(const Ends& ends, std::uint32_t size)
      : TwoLaneCircuit(0, ends, {yardstick_window, size}) {
    TwoLaneCircuit::allocate();
    const Wiring wiring = wire(IBV_QPT_RC);
    legs = wiring.legs;
    slots = wiring.slots;
    make_ready(*this);
  }

  void assemble() override {}
  [[nodiscard]] const worker::Traffic& traffic(Side /*from*/) const override { return unused_; }

  PerSide<queues::Leg> legs;
  PerSide<worker::Slots> slots;

 private:
  worker::Traffic unused_;
};

using Circuits = std::deque<BareCircuit>;

/// Through ibv_poll_cq, ibv_post_send and ibv_post_recv. The textbook's way is a post and a signal
/// for each message; the other makes one chain of all that a poll brings.
template <bool is_textbook>
class VerbsLoop {
 public:
  explicit VerbsLoop(const Circuits& circuits) : VerbsLoop(circuits.front()) {}
  explicit VerbsLoop(const BareCircuit& circuit)
      : slots_(circuit.slots),
        cqs_{circuit.legs.client.qp->recv_cq, circuit.legs.server.qp->recv_cq},
        receives_{Receives(circuit.legs.client), Receives(circuit.legs.server)},
        sends_{Sends(circuit.legs.client), Sends(circuit.legs.server)} {
    for (const Side side : both_sides) repost(side, yardstick_window);
  }

  [[gnu::always_inline]] void poll(Side side) {
    const int count = ibv_poll_cq(cqs_[side], queues::batch_size, completions_.data());
    Sends::Chain chain(sends_[opposite(side)], scratch_);
    std::uint64_t length = 0;
    for (const ibv_wc& completion : std::span(completions_.data(), std::size_t(count))) {
      if (completion.opcode == IBV_WC_SEND) {
        repost(opposite(side), completion.wr_id);
        continue;
      }
      const auto slot = static_cast<std::uint32_t>(completion.wr_id);
      // A send's wr_id says how many slots its completion frees.
      chain.send(is_textbook ? 1 : ++length,
                 {slots_[side].address(slot), completion.byte_len, sends_[opposite(side)].lkey()},
                 IBV_SEND_SOLICITED);
      if (is_textbook) post(chain);
    }
    if (length != 0) post(chain);
  }

 private:
  using Receives = queues::Verbs::ReceiveQueue;
  using Sends = queues::Verbs::SendQueue;

  [[gnu::always_inline]] static void post(Sends::Chain& chain) {
    chain.signal_last();
    chain.post();
  }
  [[gnu::always_inline]] void repost(Side side, std::size_t count) {
    receives_[side].post(scratch_, count, slots_[side].size, [&] {
      const std::uint32_t slot = posted_[side]++ % yardstick_window;
      return queues::ReceiveRequest{slot, slots_[side].address(slot)};
    });
  }

  PerSide<worker::Slots> slots_;
  PerSide<ibv_cq*> cqs_;
  PerSide<Receives> receives_;
  PerSide<Sends> sends_;
  PerSide<std::uint32_t> posted_{};
  std::array<ibv_wc, queues::batch_size> completions_{};
  queues::Scratch scratch_;
};

/// The kind of the CQE at `position`, which is never_written until the card has handed it over.
mlx5::CompletionKind kind_at(const mlx5::Completion& entry, std::uint32_t position,
                             std::uint32_t count) {
  const std::uint8_t found = *static_cast<const volatile std::uint8_t*>(&entry.kind_and_owner);
  mlx5::order_after_reads();
  return (found & 1) == ((position & count) != 0) ? static_cast<mlx5::CompletionKind>(found >> 4)
                                                  : mlx5::CompletionKind::never_written;
}

/// `key` and `length` are big-endian.
mlx5::ControlSegment* write_send(std::byte* block, std::uint32_t position, std::uint32_t qp_number,
                                 std::uint64_t address, std::uint32_t length, std::uint32_t key) {
  auto* const control = reinterpret_cast<mlx5::ControlSegment*>(block);
  *control = {.header = htobe64(std::uint64_t{position & UINT16_MAX} << 40 |
                                std::uint64_t(mlx5::Opcode::send) << 32 | qp_number << 8 | 2),
              .flags = mlx5::ControlSegment::solicited};
  *reinterpret_cast<mlx5::DataSegment*>(control + 1) = {length, key, htobe64(address)};
  return control;
}

void post_through(mlx5::ControlSegment& last, std::uint32_t end, volatile std::uint32_t* record,
                  volatile std::uint64_t* doorbell) {
  last.flags |= mlx5::ControlSegment::signalled;
  mlx5::order_writes_to_memory();
  record[mlx5::sends_posted_word] = htobe32(end & UINT16_MAX);
  mlx5::ring_doorbell(doorbell, last.header);
}

void publish_receives(volatile std::uint32_t* record, std::uint32_t end) {
  record[mlx5::receives_posted_word] = htobe32(end & UINT16_MAX);
}

/// Posts a whole window. It fills the ring, so a slot is reposted by moving the record alone.
void fill_receives(const mlx5::QpRings& rings, const worker::Slots& slots, std::uint32_t key) {
  auto* const entries = reinterpret_cast<mlx5::DataSegment*>(rings.receive_entries);
  for (std::uint32_t slot = 0; slot < yardstick_window; ++slot) {
    entries[slot] = {htobe32(slots.size), htobe32(key), htobe64(slots.address(slot))};
  }
  mlx5::order_writes_to_memory();
  publish_receives(rings.record, yardstick_window);
}

/// From one ring to the next. With one connection, every position follows from a count.
class RingLoop {
 public:
  explicit RingLoop(const Circuits& circuits) {
    const BareCircuit& circuit = circuits.front();
    for (const Side side : both_sides) {
      const queues::Leg& leg = circuit.legs[side];
      ports_[side] = {mlx5::rings_of(leg.qp), mlx5::ring_of(leg.qp->recv_cq), circuit.slots[side],
                      leg.qp->qp_num, htobe32(leg.lkey)};
      fill_receives(ports_[side].rings, circuit.slots[side], leg.lkey);
    }
  }

  [[gnu::always_inline]] void poll(Side side) {
    Port& from = ports_[side];
    Port& to = ports_[opposite(side)];
    const auto* const entries = reinterpret_cast<const mlx5::Completion*>(from.cq.entries);
    const std::uint32_t count = from.cq.entry_count;
    std::uint32_t consumed = from.consumed;
    std::uint32_t sent = to.sent;
    mlx5::ControlSegment* last = nullptr;
    for (;; ++consumed) {
      const mlx5::Completion& entry = entries[consumed & (count - 1)];
      const mlx5::CompletionKind kind = kind_at(entry, consumed, count);
      if (kind == mlx5::CompletionKind::never_written) break;
      if (kind == mlx5::CompletionKind::send) {
        publish_receives(to.rings.record, be16toh(entry.position) + 1 + yardstick_window);
      } else {
        last = write_send(
            to.rings.send_blocks + (sent & (to.rings.send_block_count - 1)) * mlx5::block_size,
            sent, to.qp_number, from.slots.address(sent % yardstick_window), entry.length,
            to.big_endian_key);
        ++sent;
      }
    }
    from.cq.record[mlx5::completions_consumed_word] =
        htobe32((from.consumed = consumed) & 0xffffff);
    if (last != nullptr) post_through(*last, to.sent = sent, to.rings.record, to.rings.doorbell);
  }

 private:
  struct Port {
    mlx5::QpRings rings;
    mlx5::CqRing cq;
    worker::Slots slots;
    std::uint32_t qp_number;
    std::uint32_t big_endian_key;
    std::uint32_t consumed = 0;
    std::uint32_t sent = 0;
  };

  PerSide<Port> ports_{};
};

/// The CQs on one side's device, of which many connections need several.
std::vector<ibv_cq*> cqs_of(const Circuits& circuits, Side side) {
  std::vector<ibv_cq*> cqs;
  for (const BareCircuit& circuit : circuits) {
    for (ibv_cq* cq : {circuit.legs[side].qp->recv_cq, circuit.legs[side].qp->send_cq}) {
      if (std::ranges::count(cqs, cq) == 0) cqs.push_back(cq);
    }
  }
  return cqs;
}

/// For many connections that each bring one message, through verbs. A wr_id is a lane's address.
class ManyVerbsLoop {
 public:
  explicit ManyVerbsLoop(const Circuits& circuits)
      : cqs_{cqs_of(circuits, Side::client), cqs_of(circuits, Side::server)} {
    lanes_.reserve(2 * circuits.size());
    for (const BareCircuit& circuit : circuits) {
      for (const Side from : both_sides) {
        const queues::Leg& in = circuit.legs[from];
        const queues::Leg& out = circuit.legs[opposite(from)];
        lanes_.push_back({in.qp, out.qp, in.lkey, out.lkey, circuit.slots[from]});
        for (std::uint32_t slot = 0; slot < yardstick_window; ++slot) repost(lanes_.back());
      }
    }
  }

  [[gnu::always_inline]] void poll(Side side) {
    for (ibv_cq* cq : cqs_[side]) {
      const int count = ibv_poll_cq(cq, queues::batch_size, completions_.data());
      for (const ibv_wc& completion : std::span(completions_.data(), std::size_t(count))) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a wr_id is an integer
        Lane& lane = *reinterpret_cast<Lane*>(completion.wr_id);
        completion.opcode == IBV_WC_SEND ? repost(lane) : forward(lane, completion.byte_len);
      }
    }
  }

 private:
  struct alignas(os::cache_line) Lane {
    ibv_qp* in;
    ibv_qp* out;
    std::uint32_t in_key;
    std::uint32_t out_key;
    worker::Slots slots;
    std::uint32_t posted = 0;
    std::uint32_t sent = 0;
  };

  void repost(Lane& lane) {
    buffer_ = {lane.slots.address(lane.posted++ % yardstick_window), lane.slots.size, lane.in_key};
    receive_.wr_id = reinterpret_cast<std::uintptr_t>(&lane);
    ibv_recv_wr* refused;
    ibv_post_recv(lane.in, &receive_, &refused);
  }
  void forward(Lane& lane, std::uint32_t length) {
    buffer_ = {lane.slots.address(lane.sent++ % yardstick_window), length, lane.out_key};
    send_.wr_id = reinterpret_cast<std::uintptr_t>(&lane);
    ibv_send_wr* refused;
    ibv_post_send(lane.out, &send_, &refused);
  }

  PerSide<std::vector<ibv_cq*>> cqs_;
  std::vector<Lane> lanes_;
  ibv_sge buffer_{};
  ibv_recv_wr receive_{.sg_list = &buffer_, .num_sge = 1};
  ibv_send_wr send_{.sg_list = &buffer_,
                    .num_sge = 1,
                    .opcode = IBV_WR_SEND,
                    .send_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED};
  std::array<ibv_wc, queues::batch_size> completions_{};
};

/// The same, from one ring to the next. A lane is one cache line, in an array that a QP's number
/// indexes. That works because the pretend card numbers a connection's two QPs in turn.
class ManyRingsLoop {
 public:
  explicit ManyRingsLoop(const Circuits& circuits)
      : first_qp_number_(circuits.front().legs.client.qp->qp_num) {
    for (const Side side : both_sides) {
      for (ibv_cq* cq : cqs_of(circuits, side)) cqs_[side].push_back({mlx5::ring_of(cq)});
    }
    for (const BareCircuit& circuit : circuits) {
      for (const Side from : both_sides) {
        const queues::Leg& in = circuit.legs[from];
        const queues::Leg& out = circuit.legs[opposite(from)];
        const mlx5::QpRings sends = mlx5::rings_of(out.qp);
        const mlx5::QpRings receives = mlx5::rings_of(in.qp);
        fill_receives(receives, circuit.slots[from], in.lkey);
        lanes_.push_back({sends.send_blocks, sends.record, sends.doorbell, receives.record,
                          circuit.slots[from].address(0), circuit.slots[from].stride,
                          sends.send_block_count - 1, out.qp->qp_num, htobe32(out.lkey)});
      }
    }
  }

  [[gnu::always_inline]] void poll(Side side) {
    for (Polled& cq : cqs_[side]) {
      const auto* const entries = reinterpret_cast<const mlx5::Completion*>(cq.ring.entries);
      const std::uint32_t count = cq.ring.entry_count;
      std::uint32_t consumed = cq.consumed;
      for (;; ++consumed) {
        const mlx5::Completion& entry = entries[consumed & (count - 1)];
        const mlx5::CompletionKind kind = kind_at(entry, consumed, count);
        if (kind == mlx5::CompletionKind::never_written) break;
        const std::uint32_t index = (be32toh(entry.opcode_and_qp) & 0xffffff) - first_qp_number_;
        if (kind == mlx5::CompletionKind::send) {
          publish_receives(lanes_[index ^ 1].receive_record,
                           be16toh(entry.position) + 1 + yardstick_window);
        } else {
          forward(lanes_[index], entry.length);
        }
      }
      if (consumed == cq.consumed) continue;
      cq.ring.record[mlx5::completions_consumed_word] =
          htobe32((cq.consumed = consumed) & 0xffffff);
    }
  }

 private:
  struct Polled {
    mlx5::CqRing ring;
    std::uint32_t consumed = 0;
  };
  struct alignas(os::cache_line) Lane {
    std::byte* send_blocks;
    volatile std::uint32_t* send_record;
    volatile std::uint64_t* doorbell;
    volatile std::uint32_t* receive_record;
    std::uint64_t first_slot;
    std::uint32_t stride;
    std::uint32_t send_mask;
    std::uint32_t qp_number;
    std::uint32_t big_endian_key;
    std::uint32_t sent = 0;
  };

  static void forward(Lane& lane, std::uint32_t big_endian_length) {
    const std::uint32_t position = lane.sent++;
    mlx5::ControlSegment* const send = write_send(
        lane.send_blocks + (position & lane.send_mask) * mlx5::block_size, position, lane.qp_number,
        lane.first_slot + std::uint64_t{position % yardstick_window} * lane.stride,
        big_endian_length, lane.big_endian_key);
    post_through(*send, position + 1, lane.send_record, lane.doorbell);
  }

  std::uint32_t first_qp_number_;
  PerSide<std::vector<Polled>> cqs_;
  std::vector<Lane> lanes_;
};

template <typename Loop>
class LoopOnDevice final : public Yardstick {
 public:
  LoopOnDevice(const Ends& ends, const Options& options)
      : circuits_(connect(ends, options)), loop_(circuits_) {
    for_each_lane([&](ibv_qp* in, ibv_qp* out) {
      device::feed({.qp = in, .size = options.size, .causes = {out}, .poller = this});
    });
  }

  void turn(std::size_t turns) override {
    for (; turns != 0; --turns) {
      device::work(this);
      loop_.poll(Side::client);
      loop_.poll(Side::server);
    }
  }
  [[nodiscard]] std::uint64_t finished() const override {
    std::uint64_t sum = 0;
    for_each_lane([&sum](ibv_qp* /*in*/, ibv_qp* out) { sum += device::sent_on(out).requests; });
    return sum;
  }
  bool drain() override {
    for_each_lane([](ibv_qp* in, ibv_qp* /*out*/) { device::stop_feeding(in); });
    turn(10);
    bool adds_up = true;
    for_each_lane([&adds_up](ibv_qp* in, ibv_qp* out) {
      adds_up &= device::received_on(in) == device::sent_on(out);
    });
    return adds_up;
  }

 private:
  static Circuits connect(const Ends& ends, const Options& options) {
    Circuits circuits;
    while (circuits.size() < options.connections) circuits.emplace_back(ends, options.size);
    return circuits;
  }
  void for_each_lane(auto visit) const {
    for (const BareCircuit& circuit : circuits_) {
      for (const Side from : both_sides) {
        visit(circuit.legs[from].qp, circuit.legs[opposite(from)].qp);
      }
    }
  }

  Circuits circuits_;
  Loop loop_;
};

}  // namespace

std::unique_ptr<Yardstick> make_yardstick(const Ends& ends, const Options& options) {
  if (options.loop == LoopKind::textbook) {
    return std::make_unique<LoopOnDevice<VerbsLoop<true>>>(ends, options);
  }
  const bool is_direct = options.path == queues::DataPath::mlx5;
  if (options.connections > 1) {
    if (is_direct) return std::make_unique<LoopOnDevice<ManyRingsLoop>>(ends, options);
    return std::make_unique<LoopOnDevice<ManyVerbsLoop>>(ends, options);
  }
  if (is_direct) return std::make_unique<LoopOnDevice<RingLoop>>(ends, options);
  return std::make_unique<LoopOnDevice<VerbsLoop<false>>>(ends, options);
}

}  // namespace ibrelay::bench
