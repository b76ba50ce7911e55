#include "datapath/two_lane_circuit.hpp"

namespace ibrelay::datapath {
namespace {

/// Every slot may be in flight, behind one probe.
std::uint32_t lane_send_depth(std::uint32_t window) { return window + 1; }

}  // namespace

Footprint TwoLaneCircuit::footprint(Shape shape) {
  return {2 * page_bytes(lay_out_slots(nullptr, shape.window, shape.slot_size)),
          2 * std::uint64_t{shape.window + lane_send_depth(shape.window)}};
}

void TwoLaneCircuit::allocate() {
  const std::span<std::byte> bytes = map(footprint(shape_).buffer_bytes);
  const PerSide<std::span<std::byte>> halves{bytes.first(bytes.size() / 2),
                                             bytes.last(bytes.size() / 2)};
  for (const Side side : both_sides) {
    os::prefer_node(halves[side], end(side).device->numa_node);
    slots_[side] = lay_out_slots(halves[side].data(), shape_.window, shape_.slot_size);
  }
  make_domains(/*may_share=*/true);
  for (const Side side : both_sides) register_locally(side, bytes);
}

TwoLaneCircuit::Wiring TwoLaneCircuit::wire(ibv_qp_type type) {
  // A flush completes even unsignalled sends, so every request needs room.
  const Depths depths{lane_send_depth(shape_.window), shape_.window};
  Wiring wiring{.slots = slots_};
  for (const Side from : both_sides) {
    wiring.cqs[from] = {reserve(from, from, depths.receive),
                        reserve(from, opposite(from), depths.send)};
  }
  for (const Side side : both_sides) {
    wiring.legs[side] =
        make_qp(side, type, *wiring.cqs[opposite(side)][1], *wiring.cqs[side][0], depths);
  }
  return wiring;
}

}  // namespace ibrelay::datapath
