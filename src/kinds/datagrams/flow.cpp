#include "kinds/datagrams/flow.hpp"

#include "control/memory/quarantine.hpp"
#include "control/session/qp_states.hpp"
#include "kinds/datagrams/settings.hpp"

namespace ibrelay::kinds::datagrams {

using control::CloseReason;
using control::failure_of;
using control::Reason;
using worker::Side;

/// The port from which the client's datagrams must come, so that another host cannot claim its flow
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
      .capture = capture_sink()};
  worker::PerSide<worker::DatagramLane::Rules> each_way{rules, rules};
  each_way.client.on_first_sender = [this](const auto& sender) { on_first_sender(sender); };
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
    set_destination(Side::server, server->target);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit(State::open);
  circuit_.pass_qps_to([this](auto circuit) { quarantine(std::move(circuit)); });
  services_.cm.send(
      cm::Accept{leg_id(Side::client),
                 {.qp_number = datagrams_->qp(Side::client)->qp_num, .data = server->data}});
  expire_when_idle(settings_of(settings()).idle_timeout, [this] {
    // Datagrams from other senders are never confirmed, so they keep no flow alive.
    const control::Totals so_far = totals();
    return so_far.from.client.confirmed + so_far.from.server.confirmed;
  });
  for (const Side side : worker::both_sides) watch_path(side);
}

void Flow::set_destination(Side side, cm::DatagramTarget target) {
  Peer& peer = peers_[side];
  control::apply_service_class(target.address, settings());
  datagrams_->set_destination(side, target.address, target.qp_number, target.qkey,
                              peer.path ? peer.path->mtu : worker::DatagramCircuit::largest_mtu);
  peer.target = target;
}

void Flow::watch_path(Side side) {
  Peer& peer = peers_[side];
  if (!peer.path || peer.path->peer_lid == 0) return;
  const auto counts = [this, side]() -> PathWatch::Counts {
    if (!is_live()) return {};
    const std::uint64_t strangers = datagrams_->drops(side)->stranger.get();
    const control::Totals so_far = totals();
    return {so_far.from[side].confirmed, so_far.from[opposite(side)].confirmed + strangers};
  };
  peer.watch = std::make_unique<PathWatch>(
      services_,
      cm::Resolve{.source = legs_[side].local.with_port(0), .destination = legs_[side].peer},
      counts, [this, side](const cm::Path& path) { follow(side, path); });
}

void Flow::follow(Side side, const cm::Path& path) {
  if (!is_live()) return;
  Peer& peer = peers_[side];
  const cm::Path old = peer.path.value_or(path);
  // A QP number means nothing on another port, which may now have the same IP address.
  if (!std::ranges::equal(path.peer_gid.raw, old.peer_gid.raw)) {
    return abort({failure_of(side), "its address has moved to another port"});
  }
  if (path.peer_lid == old.peer_lid && path.mtu == old.mtu) return;
  peer.path = path;
  if (side == Side::client) datagrams_->set_sender_lid(side, path.peer_lid);
  if (!peer.target) return;
  peer.target->address.dlid = path.peer_lid;
  try {
    set_destination(side, *peer.target);
  } catch (const Error& error) {
    abort({Reason::out_of_resources, error.what()});
  }
}

void Flow::quarantine(std::unique_ptr<worker::Circuit> circuit) {
  // A device that went while the flow was closing must not be held.
  for (const Side side : worker::both_sides) {
    const std::shared_ptr<worker::Device> device = circuit->end(side).device;
    if (device && !services_.ports.devices.is_open(*device)) circuit->release_device(device->name);
  }
  worker::Footprint queues = worker::DatagramCircuit::footprint_for(settings().window);
  queues.buffer_bytes = 0;
  ticket_.reservation->reduce_to(control::cost_of(queues));
  constexpr os::Duration shortest = std::chrono::minutes(1);
  services_.memory.quarantine.hold(std::move(circuit), std::move(ticket_.reservation),
                                   std::max(settings_of(settings()).idle_timeout, shortest));
}

void Flow::on_leg_event(Side side, const cm::Event& event) {
  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    abort({failure_of(side), failed->failure.text.str()});
  }
}

void Flow::on_leg_failure(Side /*side*/, CloseReason reason) { abort(std::move(reason)); }

/// A lookup does not say which QP the client will use, but its first datagram does.
void Flow::on_first_sender(worker::FirstSender sender) {
  if (!is_live()) {
    // No client has been told of this QP yet, and the lane would now take only that sender.
    return abort({Reason::protocol_error, "a datagram came before the lookup was answered"});
  }
  try {
    ibv_ah_attr address{};
    if (ibv_init_ah_from_wc(datagrams_->end(Side::client).device->context.get(),
                            request().port.number, &sender.completion, &sender.grh,
                            &address) != 0) {
      throw Error("ibv_init_ah_from_wc", errno);
    }
    set_destination(Side::client, {address, sender.completion.src_qp,
                                   request().transitions.init.attributes.qkey});
  } catch (const Error& error) {
    abort({Reason::client_failed, error.what()});
  }
}

}  // namespace ibrelay::kinds::datagrams
