#include "kinds/tunnel/task/tunnel_circuit.hpp"

namespace ibrelay::worker {

std::uint64_t TunnelCircuit::queue_bytes(const Shape& shape) {
  // For each entry: a WQE and a CQE on a ConnectX, and the lane's own records.
  constexpr std::uint64_t per_entry = 64 + 64 + 40;
  // The receive queue's page, the lane, and half of the session.
  constexpr std::uint64_t per_direction = 8 << 10;
  std::uint64_t bytes = 0;
  for (const Side from : both_sides) {
    bytes += per_direction + per_entry * std::bit_ceil(TunnelLane::far_depth(shape.windows[from]));
  }
  return bytes;
}

void TunnelCircuit::assemble() {
  PerSide<const Cq*> cqs{};
  for (const Side to : both_sides) {
    cqs[to] = reserve(to, to, TunnelLane::far_depth(shape_.windows[opposite(to)]));
  }
  for (const Side from : both_sides) {
    const Side to = opposite(from);
    const Depths far{TunnelLane::far_depth(shape_.windows[from]), 1, sizeof(wire::Secret)};
    const TunnelLane::Wiring wiring{.from = from,
                                    .near_path = end(from).path,
                                    .far = make_qp(to, IBV_QPT_RC, *cqs[to], *cqs[to], far),
                                    .window = shape_.windows[from],
                                    .max_message_size = shape_.max_message_size,
                                    .observer = &observer_};
    lanes_[from] = add_task(from, TunnelLane::make(connection(), {cqs[from], cqs[to]}, wiring));
  }
  TunnelLane::pair(*lanes_.client, *lanes_.server);
}

}  // namespace ibrelay::worker
