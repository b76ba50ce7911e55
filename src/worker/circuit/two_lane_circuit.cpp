#include "worker/circuit/two_lane_circuit.hpp"

#include "base/os/assert.hpp"

namespace ibrelay::worker {

Footprint TwoLaneCircuit::footprint(Shape shape) {
  const Depths depths = depths_for(shape.window);
  return {2 * page_bytes(lay_out_slots(nullptr, shape.own_slots(), shape.slot_size)),
          2 * std::uint64_t{depths.send + depths.receive}};
}

void TwoLaneCircuit::allocate() {
  const std::span<std::byte> bytes = map(footprint(shape_).buffer_bytes);
  const PerSide<std::span<std::byte>> halves{bytes.first(bytes.size() / 2),
                                             bytes.last(bytes.size() / 2)};
  for (const Side side : both_sides) {
    os::prefer_node(halves[side], end(side).device->numa_node);
    slots_[side] = lay_out_slots(halves[side].data(), shape_.own_slots(), shape_.slot_size);
  }
  make_domains(/*may_share=*/true);
  for (const Side side : both_sides) register_locally(side, bytes);
}

TwoLaneCircuit::Wiring TwoLaneCircuit::wire(ibv_qp_type type) {
  // A flush completes even unsignalled sends, so every request needs room.
  const Depths depths = depths_for(shape_.window, shape_.inline_size);
  Wiring wiring{.slots = slots_};
  const bool one_cq_for_each_qp =
      end(Side::client).device->locks_both_cqs() || end(Side::server).device->locks_both_cqs();
  for (const Side from : both_sides) {
    if (one_cq_for_each_qp) {
      IBRELAY_ASSERT(end(Side::client).handle == end(Side::server).handle);
      wiring.cqs[from][0] = wiring.cqs[opposite(from)][1] =
          reserve(from, from, depths.receive + depths.send);
    } else {
      wiring.cqs[from] = {reserve(from, from, depths.receive),
                          reserve(from, opposite(from), depths.send)};
    }
  }
  for (const Side side : both_sides) {
    wiring.legs[side] =
        make_qp(side, type, *wiring.cqs[opposite(side)][1], *wiring.cqs[side][0], depths);
  }
  return wiring;
}

}  // namespace ibrelay::worker
