#include "control/session/flow.hpp"

namespace ibrelay::control {

using datapath::Side;

namespace {

/// QP numbers are reused, so an expired flow's client could be the first to reach a new flow. Only
/// on RoCE does a lookup tell the GID from which its datagrams will come.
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
  const datapath::DatagramLane::Rules rules{.translate_immediate = settings().translate_immediate,
                                            .capture_room = capture_room()};
  datapath::PerSide<datapath::DatagramLane::Rules> each_way{rules, rules};
  each_way.client.first_sender_only = true;
  const datapath::PerSide<datapath::End> ends{
      end_on(Side::client, request().port, request().transitions.init),
      end_on(Side::server, server.port, server.init)};
  each_way.client.expected_sender = client_gid(*ends.client.device, request());
  auto circuit =
      std::make_unique<datapath::DatagramCircuit>(id_, ends, settings().window, each_way);
  datagrams_ = circuit.get();
  return circuit;
}

void Flow::on_answer(const cm::Event& event) {
  const auto* server = std::get_if<cm::Located>(&event);
  if (server == nullptr) return;
  try {
    datagrams_->aim(Side::server, server->target.address, server->target.qp_number,
                    server->target.qkey);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit();
  services_.cm.send(
      cm::Accept{leg_id(Side::client),
                 {.qp_number = datagrams_->qp(Side::client)->qp_num, .data = server->data}});
  watch_idleness(0, now());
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
    address.grh.traffic_class = settings().type_of_service.value_or(address.grh.traffic_class);
    datagrams_->aim(Side::client, address, sender.completion.src_qp,
                    request().transitions.init.attributes.qkey);
  } catch (const Error& error) {
    abort({Reason::client_failed, error.what()});
  }
}

void Flow::watch_idleness(std::uint64_t last_count, os::TimePoint last_traffic) {
  // What a stranger sends is never confirmed, so it keeps no flow alive.
  const Totals so_far = totals();
  const std::uint64_t count = so_far.from.client.confirmed + so_far.from.server.confirmed;
  if (count != last_count) last_traffic = now();
  if (now() - last_traffic >= settings().idle_timeout) return abort({Reason::idle});
  constexpr int checks_per_timeout = 4;
  timer_.after(settings().idle_timeout / checks_per_timeout,
               [this, count, last_traffic] { watch_idleness(count, last_traffic); });
}

}  // namespace ibrelay::control
