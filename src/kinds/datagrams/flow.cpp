#include "kinds/datagrams/flow.hpp"

#include "control/session/qp_states.hpp"
#include "control/session/quarantine.hpp"
#include "kinds/datagrams/settings.hpp"

namespace ibrelay::kinds::datagrams {

using control::Ending;
using control::failure_of;
using control::Reason;
using datapath::Side;

namespace {

/// The GID from which the client's datagrams must come, so that a stranger cannot claim its flow by
/// sending first. Only on RoCE does a lookup tell it.
std::optional<datapath::Gid> client_gid(const datapath::Device& device,
                                        const cm::Requested& lookup) {
  if (lookup.peer.family() == AF_IB ||
      device.context.query_port(lookup.port.number).link_layer != IBV_LINK_LAYER_ETHERNET) {
    return std::nullopt;
  }
  return datapath::gid_of(lookup.peer.host_bytes());
}

}  // namespace

std::unique_ptr<datapath::Circuit> Flow::make_circuit(const cm::Resolved& server) {
  const datapath::DatagramLane::Rules rules{
      .client_has_sent = std::make_shared<std::atomic<bool>>(false),
      .translate_immediate = settings_of(settings()).translate_immediate,
      .capture_room = capture_room()};
  datapath::PerSide<datapath::DatagramLane::Rules> each_way{rules, rules};
  each_way.client.first_sender_only = true;
  const datapath::PerSide<datapath::End> ends = open_ends(server, Spread::two_workers);
  each_way.client.expected_sender = client_gid(*ends.client.device, request());
  auto circuit =
      std::make_unique<datapath::DatagramCircuit>(id_, ends, settings().window, each_way);
  datagrams_ = circuit.get();
  return circuit;
}

void Flow::on_answer(const cm::Event& event) {
  const auto* server = std::get_if<cm::Located>(&event);
  if (server == nullptr) return;
  ibv_ah_attr path = server->target.address;
  control::apply_service_class(path, settings());
  try {
    datagrams_->aim(Side::server, path, server->target.qp_number, server->target.qkey);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit();
  circuit_.pass_qps_to([this](auto circuit) { quarantine(std::move(circuit)); });
  services_.cm.send(
      cm::Accept{leg_id(Side::client),
                 {.qp_number = datagrams_->qp(Side::client)->qp_num, .data = server->data}});
  watch_idleness(0, now());
}

void Flow::quarantine(std::unique_ptr<datapath::Circuit> circuit) {
  // A device that went while the flow was closing must not be held.
  for (const Side side : datapath::both_sides) {
    const std::shared_ptr<datapath::Device> device = circuit->end(side).device;
    if (device && !services_.devices.is_open(*device)) circuit->release_device(device->name);
  }
  datapath::Footprint queues = datapath::DatagramCircuit::footprint_for(settings().window);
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

void Flow::on_leg_failure(Side /*side*/, Ending ending) { abort(std::move(ending)); }

void Flow::on_other(const datapath::Event& event) {
  const auto* sender = std::get_if<datapath::FirstSender>(&event);
  if (sender == nullptr) return;
  if (is_committed()) return aim_at_client(*sender);
  // No client has been told of this QP yet, and the lane would now take only that sender.
  abort({Reason::protocol_error, "a datagram came before the lookup was answered"});
}

/// A lookup does not say which QP the client will use, but its first datagram does.
void Flow::aim_at_client(datapath::FirstSender sender) {
  try {
    ibv_ah_attr address{};
    if (ibv_init_ah_from_wc(datagrams_->end(Side::client).device->context.get(),
                            request().port.number, &sender.completion, &sender.grh,
                            &address) != 0) {
      throw Error("ibv_init_ah_from_wc", errno);
    }
    control::apply_service_class(address, settings());
    datagrams_->aim(Side::client, address, sender.completion.src_qp,
                    request().transitions.init.attributes.qkey);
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
