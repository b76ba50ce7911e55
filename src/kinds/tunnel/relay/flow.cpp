#include "kinds/tunnel/relay/flow.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/relay/tables.hpp"

namespace ibrelay::kinds::tunnel {

using control::CloseReason;
using control::Reason;
using worker::Side;

control::Cost Flow::cost(const config::Route& route) {
  return control::cost_of(
      worker::DatagramCircuit::footprint_for(settings_of(route).datagram_window));
}

Flow::Flow(Origin origin, control::Ticket ticket, worker::PerSide<HostLink*> links,
           const worker::PerSide<wire::Bind>& binds)
    : LinkedSession(origin, std::move(ticket), Kind::flow),
      binds_(binds),
      // A key with its top bit set is privileged.
      qkey_(os::random_value<std::uint32_t>() >> 1) {
  for (const Side side : worker::both_sides) attach(*links[side]);
}

void Flow::start() {
  build_circuit([this] { return make_circuit(); }, [this] { announce(); });
}

std::unique_ptr<worker::Circuit> Flow::make_circuit() {
  worker::PerSide<QpTransition> inits;
  worker::PerSide<worker::DatagramLane::Rules> rules;
  for (const Side side : worker::both_sides) {
    inits[side] = wire::to_init(hosts_[side].path, 0);
    inits[side].attributes.qkey = qkey_;
    inits[side].mask ^= IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
    const ibv_ah_attr& path = hosts_[side].path.address;
    const std::uint32_t number = binds_[side].qp_number;
    using Sender = worker::DatagramLane::Sender;
    rules[side].only_sender = path.is_global != 0
                                  ? Sender{std::to_array(path.grh.dgid.raw), 0, number}
                                  : Sender{{}, path.dlid, number};
  }
  auto circuit = std::make_unique<worker::DatagramCircuit>(
      id_, open_ends(inits), settings_of(settings()).datagram_window, rules);
  lanes_ = circuit.get();
  return circuit;
}

void Flow::announce() {
  enter(State::open);
  for (const Side side : worker::both_sides) announce_to(side);
}

void Flow::announce_to(Side side) {
  send(side, wire::FlowOpened{binds_[side].id, qp_of(opposite(side)), binds_[opposite(side)].qkey,
                              lanes_->qp(side)->qp_num, qkey_});
}

/// The host may have had the first announcement just before it asked, and waits for an answer.
void Flow::on_flow_request(Side side) {
  if (state() != State::connecting) announce_to(side);
}

void Flow::on_ready(Side side) {
  if (!is_live()) return;
  if (std::exchange(has_destination_[side], true)) return;
  try {
    lanes_->set_destination(side, hosts_[side].path.address, binds_[side].qp_number,
                            binds_[side].qkey);
  } catch (const Error& error) {
    abort({Reason::out_of_resources, error.what()});
  }
  if (state() == State::closing) leave_table();
}

/// The flow lingers for a second. A datagram's send completes when it leaves, so its program may be
/// gone before it arrives.
void Flow::on_host_lost(Side side, const CloseReason& reason) {
  if (state() == State::connecting) return abort(reason);
  if (state() != State::open) return;
  enter(State::closing);
  note(reason);
  if (has_destination_[opposite(side)]) leave_table();
  timer_.after(std::chrono::seconds(1), [this] { release(); });
}

void Flow::leave_table() {
  for (const Side side : worker::both_sides) {
    if (links_[side] == nullptr) continue;
    send(side, wire::NoFlow{binds_[side].id, qp_of(opposite(side))});
    tables_.flows.remove(*links_[side], binds_[side].id, qp_of(opposite(side)));
  }
  detach();
}

void Flow::tear_down() {
  leave_table();
  finish();
}

}  // namespace ibrelay::kinds::tunnel
