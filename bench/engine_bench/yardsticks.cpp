#include "engine_bench/yardsticks.hpp"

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

/// Through ibv_poll_cq, ibv_post_send and ibv_post_recv. The textbook's way is a post and a signal
/// for each message; the other makes one chain of all that a poll brings.
template <bool is_textbook>
class VerbsLoop {
 public:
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

/// From one ring to the next. With one connection, every position follows from a count.
class RingLoop {
 public:
  explicit RingLoop(const BareCircuit& circuit) {
    for (const Side side : both_sides) {
      const queues::Leg& leg = circuit.legs[side];
      ports_[side] = {mlx5::rings_of(leg.qp), mlx5::ring_of(leg.qp->recv_cq), circuit.slots[side],
                      leg.qp->qp_num, htobe32(leg.lkey)};
      repost(ports_[side], yardstick_window);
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
      const std::uint8_t found = *static_cast<const volatile std::uint8_t*>(&entry.kind_and_owner);
      const auto kind = static_cast<mlx5::CompletionKind>(found >> 4);
      if ((found & 1) != ((consumed & count) != 0) || kind == mlx5::CompletionKind::never_written) {
        break;
      }
      mlx5::order_after_reads();
      if (kind == mlx5::CompletionKind::send) {
        repost(to, std::uint16_t(be16toh(entry.position) + 1 + yardstick_window - to.posted));
      } else {
        last = write_send(to, sent, from.slots.address(sent % yardstick_window), entry.length);
        ++sent;
      }
    }
    from.cq.record[mlx5::completions_consumed_word] =
        htobe32((from.consumed = consumed) & 0xffffff);
    if (last == nullptr) return;
    last->flags |= mlx5::ControlSegment::signalled;
    mlx5::order_writes_to_memory();
    to.rings.record[mlx5::sends_posted_word] = htobe32((to.sent = sent) & UINT16_MAX);
    mlx5::ring_doorbell(to.rings.doorbell, last->header);
  }

 private:
  struct Port {
    mlx5::QpRings rings;
    mlx5::CqRing cq;
    worker::Slots slots;
    std::uint32_t qp_number;
    std::uint32_t big_endian_key;
    std::uint32_t consumed = 0;
    std::uint32_t posted = 0;
    std::uint32_t sent = 0;
  };

  static mlx5::ControlSegment* write_send(const Port& to, std::uint32_t position,
                                          std::uint64_t address, std::uint32_t big_endian_length) {
    auto* const control = reinterpret_cast<mlx5::ControlSegment*>(
        to.rings.send_blocks + (position & (to.rings.send_block_count - 1)) * mlx5::block_size);
    *control = {.header = htobe64(std::uint64_t{position & UINT16_MAX} << 40 |
                                  std::uint64_t(mlx5::Opcode::send) << 32 | to.qp_number << 8 | 2),
                .flags = mlx5::ControlSegment::solicited};
    *reinterpret_cast<mlx5::DataSegment*>(control + 1) = {big_endian_length, to.big_endian_key,
                                                          htobe64(address)};
    return control;
  }
  static void repost(Port& port, std::uint32_t count) {
    auto* const entries = reinterpret_cast<mlx5::DataSegment*>(port.rings.receive_entries);
    const worker::Slots slots = port.slots;
    const std::uint32_t key = port.big_endian_key;
    const std::uint32_t end = port.posted + count;
    for (std::uint32_t position = port.posted; position != end; ++position) {
      const std::uint32_t slot = position % yardstick_window;
      entries[slot] = {htobe32(slots.size), key, htobe64(slots.address(slot))};
    }
    mlx5::order_writes_to_memory();
    port.rings.record[mlx5::receives_posted_word] = htobe32((port.posted = end) & UINT16_MAX);
  }

  PerSide<Port> ports_{};
};

template <typename Loop>
class LoopOnDevice final : public Yardstick {
 public:
  LoopOnDevice(const Ends& ends, std::uint32_t size) : circuit_(ends, size), loop_(circuit_) {
    for (const Side side : both_sides) {
      device::feed({.qp = qp(side), .size = size, .causes = {qp(opposite(side))}, .poller = this});
    }
  }

  void turn(std::size_t turns) override {
    for (; turns != 0; --turns) {
      device::work(this);
      loop_.poll(Side::client);
      loop_.poll(Side::server);
    }
  }
  [[nodiscard]] std::uint64_t finished() const override {
    return device::sent_on(qp(Side::client)).requests + device::sent_on(qp(Side::server)).requests;
  }
  bool drain() override {
    for (const Side side : both_sides) device::stop_feeding(qp(side));
    turn(10);
    return std::ranges::all_of(both_sides, [this](Side from) {
      return device::received_on(qp(from)) == device::sent_on(qp(opposite(from)));
    });
  }

 private:
  [[nodiscard]] ibv_qp* qp(Side side) const { return circuit_.legs[side].qp; }

  BareCircuit circuit_;
  Loop loop_;
};

}  // namespace

std::unique_ptr<Yardstick> make_yardstick(const Ends& ends, const Options& options) {
  if (options.loop == LoopKind::textbook) {
    return std::make_unique<LoopOnDevice<VerbsLoop<true>>>(ends, options.size);
  }
  if (options.path == queues::DataPath::verbs) {
    return std::make_unique<LoopOnDevice<VerbsLoop<false>>>(ends, options.size);
  }
  return std::make_unique<LoopOnDevice<RingLoop>>(ends, options.size);
}

}  // namespace ibrelay::bench
