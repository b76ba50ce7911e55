#include "control/session/connection.hpp"

#include <fmt/core.h>

#include "control/session/qp_states.hpp"
#include "datapath/messages/lane_circuit.hpp"
#include "datapath/staged/staged_circuit.hpp"

namespace ibrelay::control {

using datapath::Side;
using datapath::Step;

Connection::Connection(Origin origin, Ticket ticket, const cm::Requested& request)
    : DialledSession(origin, std::move(ticket), request) {
  for (const protocols::Protocol* protocol : protocols::all()) {
    if (protocol->recognises != nullptr && protocol->recognises(request.data.bytes())) {
      recognised_ = protocol;
    }
  }
}

std::unique_ptr<datapath::Circuit> Connection::make_circuit(const cm::Resolved& server) {
  const protocols::Opening& staged = ticket_.opening;
  datapath::PerSide<datapath::End> ends{
      end_on(Side::client, request().port, request().transitions.init),
      end_on(Side::server, server.port, server.init, /*needs_worker=*/!staged.adapter)};
  if (staged.adapter) {
    return std::make_unique<datapath::StagedCircuit>(id_, ends, staged.shape, *staged.adapter);
  }
  return std::make_unique<datapath::MessageCircuit>(
      id_, ends, datapath::MessageCircuit::Shape{settings().window, settings().max_message_size});
}

cm::ReadDepths Connection::device_depths() const {
  int served = UINT8_MAX - 1;  // librdmacm gives 255 a meaning of its own.
  int issued = served;
  for (const Side side : datapath::both_sides) {
    const ibv_device_attr& limits = circuit_.running()->end(side).device->limits;
    served = std::min(served, limits.max_qp_rd_atom);
    issued = std::min(issued, limits.max_qp_init_rd_atom);
  }
  return {static_cast<std::uint8_t>(served), static_cast<std::uint8_t>(issued)};
}

/// Towards each peer the relay imitates the other, within what its own devices can do.
cm::ReadDepths Connection::depths_for_backend() const {
  const cm::ReadDepths most = device_depths();
  const cm::ReadDepths client = request().depths;
  return {std::min(client.issued, most.served), std::min(client.served, most.issued)};
}

cm::ReadDepths Connection::depths_for_client(cm::ReadDepths backend) const {
  const cm::ReadDepths most = device_depths();
  const cm::ReadDepths offer = request().depths;
  // With staging it is the relay that reads the client, however little the server reads.
  const std::uint8_t reads = ticket_.opening.adapter ? offer.issued : backend.served;
  return {std::min({backend.issued, offer.served, most.served}),
          std::min({reads, offer.issued, most.issued})};
}

void Connection::on_answer(const cm::Event& event) {
  if (const auto* response = std::get_if<cm::Responded>(&event)) accept(*response);
}

void Connection::accept(cm::Responded response) {
  const cm::ReadDepths depths = depths_for_client(response.depths);
  if (protocols::Adapter* adapter = ticket_.opening.adapter.get()) {
    const char* fault = depths.issued == 0 ? "the client allows no RDMA reads"
                                           : adapter->on_accept(response.data.bytes());
    if (fault != nullptr) return abort({Reason::protocol_error, fault});
  }

  // Once its QP can receive, the server may hand over messages, and those must be accounted for.
  const datapath::Circuit& circuit = *circuit_.running();
  try {
    make_ready(circuit.qp(Side::client), request().transitions, settings(), depths);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit();
  try {
    make_ready(circuit.qp(Side::server), response.transitions, settings(), std::nullopt);
  } catch (const Error& error) {
    return abort({Reason::server_failed, error.what()});
  }
  services_.cm.send(
      cm::Accept{leg_id(Side::client), {circuit.qp(Side::client)->qp_num, depths, response.data}});
  timer_.after(settings().connect_timeout, [this] {
    on_leg_failure(Side::client, {Reason::client_silent, "it never completed its connect"});
  });
}

void Connection::on_leg_event(Side side, const cm::Event& event) {
  if (std::holds_alternative<cm::Established>(event)) {
    if (state_ == State::accepting) open();
  } else if (std::holds_alternative<cm::Disconnected>(event)) {
    // It may come in place of "established", after a client has said all that it had to say.
    client_heard_ |= side == Side::client;
    on_leg_failure(
        side, {side == Side::client ? Reason::client_disconnected : Reason::server_disconnected});
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    on_leg_failure(side, {failure_of(side), failed->failure.text.str()});
  } else if (std::holds_alternative<cm::Rejected>(event)) {
    // So does a peer that our first messages broke, and then their completions say more.
    on_leg_failure(side, {failure_of(side), "it withdrew before the connect was complete",
                          /*is_guess=*/true});
  }
}

void Connection::on_other(const datapath::Event& event) {
  if (std::holds_alternative<datapath::Heard>(event)) {
    const bool first = !std::exchange(client_heard_, true);
    if (first && is_committed()) services_.cm.send(cm::Notify{leg_id(Side::client)});
  } else if (const std::shared_ptr<Group>& group = ticket_.led_group) {
    if (const auto* named = std::get_if<datapath::GroupNamed>(&event)) group->name = named->id;
    if (std::holds_alternative<datapath::GroupDisbanded>(event)) group->disband();
  }
}

void Connection::open() {
  state_ = State::open;
  if (!ended_) services_.cm.send(cm::Establish{leg_id(Side::server)});
  circuit_.order(Step::open);
  schedule_probe();
  if (ended_) {
    close(*ended_);
  } else if (wind_down_when_open_) {
    wind_down();
  }
}

void Connection::schedule_probe() {
  const std::optional<os::Duration> interval = settings().keepalive;
  if (!interval) return timer_.cancel();
  // On multiples of the interval, so that an idle worker wakes once for all its connections.
  const os::TimePoint next = now() + (*interval - now().time_since_epoch() % *interval);
  timer_.at(next, [this] {
    circuit_.order(Step::probe);
    schedule_probe();
  });
}

void Connection::on_leg_failure(Side side, Ending ending) {
  note(std::move(ending));
  if (ended_ == side) return;
  // With both legs gone, or with a late write to fear, there is nothing to deliver.
  if (ended_ || !circuit_.running()->delivers_after_close()) return release();
  if (state_ != State::accepting) return close(side);
  if (side == Side::server) {
    // What it sent still waits for the client's leg.
    ended_ = side;
  } else if (client_heard_ || totals().from.client.received != 0) {
    wind_down_when_open_ = false;
    open();
    close(side);
  } else {
    release();
  }
}

/// The relay's own way to end a healthy connection: grant no more credit, and let it fall quiet.
void Connection::wind_down() {
  if (state_ == State::accepting) wind_down_when_open_ = true;
  if (state_ != State::open) return;
  state_ = State::winding_down;
  circuit_.order(Step::wind_down);
  await_quiet(UINT64_MAX, now());
}

void Connection::await_quiet(std::uint64_t last_activity, os::TimePoint last_progress) {
  const Totals so_far = totals();
  const std::uint64_t received = so_far.from.client.received + so_far.from.server.received;
  const std::uint64_t confirmed = so_far.from.client.confirmed + so_far.from.server.confirmed;
  const std::uint64_t activity = received + confirmed;
  if (activity != last_activity) {
    last_progress = now();
  } else if (received == confirmed) {
    return circuit_.running()->delivers_after_close() ? close(Side::client) : release();
  } else if (now() - last_progress >= settings().close_timeout) {
    return time_out();
  }
  // Longer than a sender with credit left could be held up by our own RNR pause.
  const os::Duration moment = std::chrono::milliseconds(250) + settings().rnr_delay;
  timer_.after(moment, [this, activity, last_progress] { await_quiet(activity, last_progress); });
}

/// Stop posting to the ended leg, fail its QP, deliver what it brought, and end the other.
void Connection::close(Side ended) {
  state_ = State::closing;
  ended_ = ended;
  await_delivery(UINT64_MAX, now());
  circuit_.order(Step::leg_ending, ended, [this, ended] {
    failed_by_relay_[ended] = true;
    if (!circuit_.running()->qp(ended).fail()) {
      // Its input may not be final, and its slots may still be read.
      return abort({failure_of(ended), "the device would not stop its QP"});
    }
    close_leg(ended);
    circuit_.order(Step::leg_ended, ended, [this] { release(); });
  });
}

void Connection::await_delivery(std::uint64_t last_confirmed, os::TimePoint last_progress) {
  const Totals so_far = totals();
  const std::uint64_t confirmed = so_far.from.client.confirmed + so_far.from.server.confirmed;
  if (confirmed != last_confirmed) {
    last_progress = now();
  } else if (now() - last_progress >= settings().close_timeout) {
    return time_out();
  }
  constexpr int checks_per_timeout = 8;
  timer_.after(settings().close_timeout / checks_per_timeout + os::Duration(1),
               [this, confirmed, last_progress] { await_delivery(confirmed, last_progress); });
}

void Connection::time_out() {
  const Counts from_client = totals().from.client;
  const Side stalled = ended_                                          ? opposite(*ended_)
                       : from_client.received != from_client.confirmed ? Side::server
                                                                       : Side::client;
  abort({Reason::close_timeout,
         fmt::format("the {} took no message for the whole of close_timeout", name_of(stalled))});
}

std::string_view Connection::committed_state_name() const {
  if (state_ == State::accepting) return "connecting";
  return state_ == State::open ? "open" : "closing";
}

}  // namespace ibrelay::control
