#include "kinds/tunnel/task/companion_circuit.hpp"

namespace ibrelay::worker {
namespace {

std::size_t staging_bytes(const CompanionCircuit::Shape& shape) {
  return os::round_up(shape.staging_size, os::page_size) + TunnelStaging::descriptor_bytes;
}

}  // namespace

Footprint CompanionCircuit::footprint(const Shape& shape) {
  const Depths queues = depths(shape.window);
  return {
      staging_bytes(shape) + page_bytes(lay_out_slots(nullptr, queues.receive, wire::largest_push)),
      std::uint64_t{queues.send} + queues.receive};
}

void CompanionCircuit::allocate() {
  bytes_ = map(footprint(shape_).buffer_bytes);
  os::prefer_node(bytes_, end(shape_.from).device->numa_node);
  for (const Side side : both_sides) register_locally(side, bytes_, Ordering::strict);
}

void CompanionCircuit::assemble() {
  const Side from = shape_.from;
  const Depths queues = depths(shape_.window);
  const Cq* const cq = reserve(from, from, queues.send + queues.receive);
  const std::size_t staging = staging_bytes(shape_);
  const CompanionTask::Wiring wiring{
      .from = from,
      .near = make_qp(from, IBV_QPT_RC, *cq, *cq, queues),
      .window = shape_.window,
      .slots = &bytes_[staging],
      .staging = {bytes_.first(staging), lkey(from), lkey(opposite(from))},
      .acknowledges_each = shape_.acknowledges_each,
      .on_shortage = on_shortage_};
  task_ = add_task(from, CompanionTask::make(connection(), {cq, cq}, wiring));
}

}  // namespace ibrelay::worker
