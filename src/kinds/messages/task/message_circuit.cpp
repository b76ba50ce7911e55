#include "kinds/messages/task/message_circuit.hpp"

namespace ibrelay::worker {

std::uint64_t MessageCircuit::largest_lease(Shape shape) {
  if (shape.own_slots() == shape.window) return 0;
  return page_bytes(lay_out_slots(nullptr, shape.window, shape.slot_size));
}

std::uint32_t MessageCircuit::window(Side from) const { return lanes_[from]->window(); }

void MessageCircuit::assemble() {
  const Wiring wiring = wire(IBV_QPT_RC);
  for (const Side from : both_sides) {
    lanes_[from] = add_task(
        from, Lane::make(connection(), wiring.cqs[from],
                         {from, wiring.legs[from], wiring.legs[opposite(from)], wiring.slots[from],
                          shape().inline_size, shape().window, &observer_}));
  }
}

void MessageCircuit::stop_leg(Side ended) const {
  for (const Side from : both_sides) {
    invoke(from, [lane = lanes_[from], ended] { lane->stop_leg(ended); });
  }
}

void MessageCircuit::drain_leg(Side ended) const {
  // The last messages that the failed QP received may still be in a CQ.
  for (const Side from : both_sides) {
    invoke(
        from, [lane = lanes_[from], ended] { lane->drain_leg(ended); }, /*polls_first=*/true);
  }
}

const Traffic& MessageCircuit::traffic(Side from) const { return lanes_[from]->traffic(); }

}  // namespace ibrelay::worker
