#include "datapath/messages/message_circuit.hpp"

#include "datapath/messages/lane.hpp"

namespace ibrelay::datapath {

void MessageCircuit::assemble() {
  const Wiring wiring = wire(IBV_QPT_RC);
  for (const Side from : both_sides) {
    lanes_[from] = add_task(from, Lane::make(connection(), wiring.cqs[from],
                                             {from, wiring.legs[from], wiring.legs[opposite(from)],
                                              wiring.slots[from], shape().inline_size}));
  }
}

const Traffic& MessageCircuit::traffic(Side from) const { return lanes_[from]->traffic(); }

}  // namespace ibrelay::datapath
