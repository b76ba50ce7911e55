#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::worker {
namespace {

PerSide<Slots> staged_slots(const protocols::Shape& shape) {
  return {lay_out_slots(nullptr, shape.request_slots, shape.request_size),
          lay_out_slots(nullptr, shape.reply_slots, shape.reply_size)};
}

bool can_send_with_invalidate(const ibv_device_attr& device) {
  // Broadcom's devices have the flag, but their provider refuses the opcode in older rdma-core.
  constexpr std::uint32_t broadcom = 0x14e4;
  return (device.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS) != 0 &&
         device.vendor_id != broadcom;
}

}  // namespace

Footprint StagedCircuit::footprint(const protocols::Shape& shape, std::uint64_t own_staging) {
  const PerSide<Slots> slots = staged_slots(shape);
  Footprint footprint{.buffer_bytes =
                          os::round_up(std::min(own_staging, shape.staging_size), os::page_size)};
  for (const Side side : both_sides) {
    footprint.buffer_bytes += page_bytes(slots[side]);
    footprint.work_requests += slots[side].count + StagedConnection::send_depth(shape, side);
  }
  return footprint;
}

void StagedCircuit::allocate() {
  const std::span<std::byte> bytes = map(footprint(shape_, own_staging_).buffer_bytes);
  os::prefer_node(bytes, end(Side::client).device->numa_node);
  wiring_.staging = bytes.first(own_staging_);
  wiring_.slots = staged_slots(shape_);
  wiring_.slots.client.base = &bytes[os::round_up(own_staging_, os::page_size)];
  wiring_.slots.server.base = wiring_.slots.client.base + page_bytes(wiring_.slots.client);

  // In a domain of its own, the staging key is of no use to the client.
  make_domains(/*may_share=*/false);
  register_locally(Side::client, bytes);
  // The server's leg only ever sends and receives slots.
  register_locally(Side::server, bytes.subspan(os::round_up(own_staging_, os::page_size)));
  wiring_.staging_rkey = register_on(Side::server, wiring_.staging, served_access)->rkey;
}

void StagedCircuit::assemble() {
  Task::Cqs cqs{};
  for (const Side side : both_sides) {
    const Depths depths{StagedConnection::send_depth(shape_, side), wiring_.slots[side].count};
    const Cq* cq = reserve(Side::client, side, depths.send + depths.receive);
    wiring_.legs[side] = make_qp(side, IBV_QPT_RC, *cq, *cq, depths);
    cqs[static_cast<std::size_t>(side)] = cq;
  }
  wiring_.can_invalidate = can_send_with_invalidate(end(Side::client).device->limits);
  task_ =
      add_task(Side::client, StagedConnection::make(connection(), cqs, wiring_, shape_, adapter_));
}

}  // namespace ibrelay::worker
