#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::worker {

void DatagramCircuit::assemble() {
  const Wiring wiring = wire(IBV_QPT_UD);
  for (const Side side : both_sides) {
    qp(side).modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    qp(side).modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
    lanes_[side] =
        add_task(side, std::make_unique<DatagramLane>(
                           connection(), wiring.cqs[side], side, wiring.legs[side],
                           wiring.legs[opposite(side)], wiring.slots[side], rules_[side]));
  }
}

void DatagramCircuit::dismantle() {
  detach();
  Circuit::dismantle();
}

void DatagramCircuit::set_destination(Side to, ibv_ah_attr address, std::uint32_t qp_number,
                                      std::uint32_t qkey, std::uint32_t path_mtu) {
  const std::uint32_t mtu = 128U << end(to).device->context.query_port(address.port_num).active_mtu;
  const AddressHandle& handle = addresses_.emplace_back(domain(to), address);
  const DatagramLane::Destination next{handle.get(), qp_number, qkey, std::min(mtu, path_mtu)};
  invoke(opposite(to), [lane = lanes_[opposite(to)], next] { lane->set_destination(next); });
}

void DatagramCircuit::set_sender_lid(Side from, std::uint16_t lid) {
  invoke(from, [lane = lanes_[from], lid] { lane->set_sender_lid(lid); });
}

void DatagramCircuit::attach(Side side, const ibv_ah_attr& group) {
  if (const int code = ibv_attach_mcast(qp(side).get(), &group.grh.dgid, group.dlid)) {
    throw Error("ibv_attach_mcast", code);
  }
  groups_[side] = group;
}

/// Detaches the QPs from their multicast groups, because an attached QP cannot be destroyed.
void DatagramCircuit::detach() noexcept {
  for (const Side side : both_sides) {
    if (const auto group = std::exchange(groups_[side], std::nullopt)) {
      ibv_detach_mcast(qp(side).get(), &group->grh.dgid, group->dlid);
    }
  }
}

}  // namespace ibrelay::worker
