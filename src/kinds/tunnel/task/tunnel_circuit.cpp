#include "kinds/tunnel/task/tunnel_circuit.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::worker {
namespace {

Slots descriptor_slots(const TunnelCircuit::Shape& shape, Side from, std::byte* base = nullptr) {
  return lay_out_slots(base, shape.windows[from], shape.slot_sizes[from]);
}

std::size_t staging_pages(const TunnelCircuit::Shape& shape) {
  return os::round_up(shape.staging_size, os::page_size);
}

}  // namespace

Footprint TunnelCircuit::footprint(const Shape& shape) {
  // The last page holds the secrets.
  Footprint footprint{.buffer_bytes = os::page_size};
  for (const Side from : both_sides) {
    const std::uint32_t window = shape.windows[from];
    footprint.buffer_bytes += staging_pages(shape) + page_bytes(descriptor_slots(shape, from));
    footprint.work_requests +=
        TunnelLane::near_depth(window) + window + TunnelLane::far_depth(window);
  }
  return footprint;
}

void TunnelCircuit::allocate() {
  const std::span<std::byte> bytes = map(footprint(shape_).buffer_bytes);
  std::span<std::byte> rest = bytes;
  for (const Side from : both_sides) {
    TunnelLane::Wiring& wiring = wirings_[from];
    wiring = {.from = from,
              .slots = descriptor_slots(shape_, from, &rest[staging_pages(shape_)]),
              .staging = rest.first(staging_pages(shape_)),
              .max_message_size = shape_.max_message_size,
              .on_stopped = on_stopped_};
    const std::size_t size = wiring.staging.size() + page_bytes(wiring.slots);
    os::prefer_node(rest.first(size), end(from).device->numa_node);
    rest = rest.subspan(size);
  }
  // With a domain each, neither host can read the other's secret.
  make_domains(/*may_share=*/false);
  for (const Side side : both_sides) {
    register_locally(side, bytes, Ordering::strict);
    expose_secret(side, rest.first(sizeof(wire::Secret)));
    rest = rest.subspan(sizeof(wire::Secret));
  }
}

void TunnelCircuit::expose_secret(Side side, std::span<std::byte> bytes) {
  const auto value = os::random_value<std::uint64_t>();
  std::ranges::copy(wire::bytes_of(wire::Secret{value, ~value}), bytes.begin());
  secrets_[side] = {reinterpret_cast<std::uintptr_t>(bytes.data()),
                    register_on(side, bytes, IBV_ACCESS_REMOTE_READ, Ordering::strict)->rkey,
                    value};
}

void TunnelCircuit::assemble() {
  for (const Side from : both_sides) {
    const Side to = opposite(from);
    TunnelLane::Wiring& wiring = wirings_[from];
    const Depths near = companion_depths(shape_.windows[from]);
    const Depths far{TunnelLane::far_depth(shape_.windows[from]), 1};
    const Task::Cqs cqs{reserve(from, from, near.send + near.receive), reserve(from, to, far.send)};
    companions_[from] = create_qp(from, IBV_QPT_RC, *cqs[0], *cqs[0], near);
    wiring.near = leg_of(from, companions_[from]);
    wiring.far = make_qp(to, IBV_QPT_RC, *cqs[1], *cqs[1], far);
    lanes_[from] = add_task(from, TunnelLane::make(connection(), cqs, wiring));
  }
  TunnelLane::pair(*lanes_.client, *lanes_.server);
}

std::vector<const QueuePair*> TunnelCircuit::all_qps() const {
  return {&qp(Side::server), &qp(Side::client), &companions_.client, &companions_.server};
}

void TunnelCircuit::dismantle() {
  companions_ = {};
  Circuit::dismantle();
}

Side TunnelCircuit::side_of(const ibv_qp* qp) const {
  return qp == companions_.client.get() ? Side::client : Circuit::side_of(qp);
}

}  // namespace ibrelay::worker
