#include "kinds/datagrams/flow.hpp"

#include "control/session/qp_states.hpp"
#include "control/session/quarantine.hpp"
#include "kinds/datagrams/settings.hpp"

namespace ibrelay::kinds::datagrams {

using control::CloseReason;
using control::failure_of;
using control::Reason;
using worker::Side;

/// The port from which the client's datagrams must come, so that a stranger cannot claim its flow
/// by sending first. A lookup by GID does not tell it.
std::optional<worker::DatagramLane::Port> Flow::client_port(const worker::Device& device) const {
  if (request().peer.family() == AF_IB) return std::nullopt;
  const std::optional<cm::Path>& path = peers_.client.path;
  if (!path) return {{ibrelay::gid_of(request().peer.host_bytes())}};
  return {{std::to_array(path->peer_gid.raw), path->peer_lid,
           device.context.query_port(request().port.number).lmc}};
}

std::unique_ptr<worker::Circuit> Flow::make_circuit(const cm::Resolved& server) {
  const worker::DatagramLane::Rules rules{
      .client_has_sent = std::make_shared<std::atomic<bool>>(false),
      .translate_immediate = settings_of(settings()).translate_immediate,
      .capture_room = capture_room()};
  worker::PerSide<worker::DatagramLane::Rules> each_way{rules, rules};
  each_way.client.first_sender_only = true;
  const worker::PerSide<worker::End> ends = open_ends(server, Spread::two_workers);
  each_way.client.expected_port = client_port(*ends.client.device);
  peers_.server.path = server.path;
  auto circuit = std::make_unique<worker::DatagramCircuit>(id_, ends, settings().window, each_way);
  datagrams_ = circuit.get();
  return circuit;
}

void Flow::on_answer(const cm::Event& event) {
  const auto* server = std::get_if<cm::Located>(&event);
  if (server == nullptr) return;
  try {
    aim(Side::server, server->target);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit();
  circuit_.pass_qps_to([this](auto circuit) { quarantine(std::move(circuit)); });
  services_.cm.send(
      cm::Accept{leg_id(Side::client),
                 {.qp_number = datagrams_->qp(Side::client)->qp_num, .data = server->data}});
  watch_idleness(0, now());
  for (const Side side : worker::both_sides) watch_path(side);
}

void Flow::aim(Side side, cm::DatagramTarget target) {
  Peer& peer = peers_[side];
  control::apply_service_class(target.address, settings());
  datagrams_->aim(side, target.address, target.qp_number, target.qkey,
                  peer.path ? peer.path->mtu : worker::DatagramCircuit::largest_mtu);
  peer.target = target;
}

void Flow::watch_path(Side side) {
  Peer& peer = peers_[side];
  if (!peer.path || peer.path->peer_lid == 0) return;
  const auto signs = [this, side]() -> PathWatch::Signs {
    if (!is_committed()) return {};
    const std::uint64_t strangers = datagrams_->drops(side)->stranger.get();
    const control::Totals so_far = totals();
    return {so_far.from[side].confirmed, so_far.from[opposite(side)].confirmed + strangers};
  };
  peer.watch = std::make_unique<PathWatch>(
      services_,
      cm::Resolve{.source = legs_[side].local.with_port(0), .destination = legs_[side].peer}, signs,
      [this, side](const cm::Path& path) { follow(side, path); });
}

void Flow::follow(Side side, const cm::Path& path) {
  if (!is_committed()) return;
  Peer& peer = peers_[side];
  const cm::Path old = peer.path.value_or(path);
  // A QP number means nothing on another port, which may now have the same IP address.
  if (!std::ranges::equal(path.peer_gid.raw, old.peer_gid.raw)) {
    return abort({failure_of(side), "its address has moved to another port"});
  }
  if (path.peer_lid == old.peer_lid && path.mtu == old.mtu) return;
  peer.path = path;
  if (side == Side::client) datagrams_->move_sender(side, path.peer_lid);
  if (!peer.target) return;
  peer.target->address.dlid = path.peer_lid;
  try {
    aim(side, *peer.target);
  } catch (const Error& error) {
    abort({Reason::out_of_resources, error.what()});
  }
}

void Flow::quarantine(std::unique_ptr<worker::Circuit> circuit) {
  // A device that went while the flow was closing must not be held.
  for (const Side side : worker::both_sides) {
    const std::shared_ptr<worker::Device> device = circuit->end(side).device;
    if (device && !services_.devices.is_open(*device)) circuit->release_device(device->name);
  }
  worker::Footprint queues = worker::DatagramCircuit::footprint_for(settings().window);
  queues.buffer_bytes = 0;
  ticket_.reservation->reduce_to(control::cost_of(queues));
  constexpr os::Duration shortest = std::chrono::minutes(1);
  services_.quarantine.hold(std::move(circuit), std::move(ticket_.reservation),
                            std::max(settings_of(settings()).idle_timeout, shortest));
}

void Flow::on_leg_event(Side side, const cm::Event& event) {
  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    abort({failure_of(side), failed->failure.text.str()});
  }
}

void Flow::on_leg_failure(Side /*side*/, CloseReason reason) { abort(std::move(reason)); }

void Flow::on_other(const worker::Event& event) {
  const auto* sender = std::get_if<worker::FirstSender>(&event);
  if (sender == nullptr) return;
  if (is_committed()) return aim_at_client(*sender);
  // No client has been told of this QP yet, and the lane would now take only that sender.
  abort({Reason::protocol_error, "a datagram came before the lookup was answered"});
}

/// A lookup does not say which QP the client will use, but its first datagram does.
void Flow::aim_at_client(worker::FirstSender sender) {
  try {
    ibv_ah_attr address{};
    if (ibv_init_ah_from_wc(datagrams_->end(Side::client).device->context.get(),
                            request().port.number, &sender.completion, &sender.grh,
                            &address) != 0) {
      throw Error("ibv_init_ah_from_wc", errno);
    }
    aim(Side::client,
        {address, sender.completion.src_qp, request().transitions.init.attributes.qkey});
  } catch (const Error& error) {
    abort({Reason::client_failed, error.what()});
  }
}

void Flow::watch_idleness(std::uint64_t last_count, os::TimePoint last_traffic) {
  // What a stranger sends is never confirmed, so it keeps no flow alive.
  const control::Totals so_far = totals();
  const std::uint64_t count = so_far.from.client.confirmed + so_far.from.server.confirmed;
  if (count != last_count) last_traffic = now();
  if (now() - last_traffic >= settings_of(settings()).idle_timeout) return abort({Reason::idle});
  constexpr int checks_per_timeout = 4;
  timer_.after(settings_of(settings()).idle_timeout / checks_per_timeout,
               [this, count, last_traffic] { watch_idleness(count, last_traffic); });
}

}  // namespace ibrelay::kinds::datagrams
