#include "control/session/connection.hpp"

#include <fmt/core.h>

#include "control/session/diagnosis.hpp"
#include "os/assert.hpp"

namespace ibrelay::control {

using datapath::Side;
using datapath::Step;

static bool has_failed(const QueuePair& qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  return ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &unused) == 0 &&
         attributes.qp_state == IBV_QPS_ERR;
}

Connection::Connection(Origin origin, Ticket ticket, const cm::Requested& request)
    : DialledSession(origin, std::move(ticket), request) {
  if (Group* const own = group()) own->members.push_back(this);
  if (ticket_.opening.adapter) return;
  // Once connected, such a client would wait a minute or for ever for a transfer that failed.
  if (const auto obstacle = needs_one_sided(request.data.bytes())) reject(*obstacle, {});
}

Connection::~Connection() {
  if (Group* const own = group()) std::erase(own->members, this);
}

void Connection::enter(State next) {
  IBRELAY_ASSERT(is_committed());
  IBRELAY_ASSERT(next > state_ && (next == State::open) == (state_ == State::accepting));
  state_ = next;
  trace(next == State::open ? "connection open" : "connection closing");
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
    ready_qp(Side::client, request().transitions, depths);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit();
  try {
    ready_qp(Side::server, response.transitions, std::nullopt);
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
    // A client that sends and disconnects at once may never be reported as established.
    client_heard_ |= side == Side::client;
    // A peer's disconnect can overtake the flushes of a QP that its own request broke, and on
    // Soft-RoCE those are the only sign of the cause.
    if (!failed_by_relay_[side] && has_failed(circuit_.running()->qp(side))) {
      const datapath::Fault flush{side, datapath::Fault::Kind::receive, IBV_WC_WR_FLUSH_ERR};
      note(Diagnosis{settings(), totals()}.of(flush));
    }
    on_leg_failure(
        side, {side == Side::client ? Reason::client_disconnected : Reason::server_disconnected});
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    on_leg_failure(side, {failure_of(side), failed->failure.text.str()});
  } else if (std::holds_alternative<cm::Rejected>(event)) {
    // A peer whose QP our first messages broke also rejects; their completions then say more.
    on_leg_failure(side, {failure_of(side), "it withdrew before the connect was complete",
                          /*is_guess=*/true});
  }
}

void Connection::on_other(const datapath::Event& event) {
  if (std::holds_alternative<datapath::Heard>(event)) {
    const bool first = !std::exchange(client_heard_, true);
    if (first && is_committed()) services_.cm.send(cm::Notify{leg_id(Side::client)});
  } else if (std::holds_alternative<datapath::RequestsFinished>(event)) {
    IBRELAY_ASSERT(state_ == State::winding_down);
    requests_finished_ = now();
  } else if (const std::shared_ptr<Group>& led = ticket_.led_group) {
    if (const auto* named = std::get_if<datapath::GroupNamed>(&event)) led->name = named->id;
    if (std::holds_alternative<datapath::GroupDisbanded>(event)) led->disband();
  }
}

void Connection::open() {
  enter(State::open);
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
    // The server's messages can still be delivered, once the client's leg is up.
    ended_ = side;
  } else if (client_heard_ || totals().from.client.received != 0) {
    wind_down_when_open_ = false;
    open();
    close(side);
  } else {
    release();
  }
}

/// Ends a healthy connection by the relay's choice: takes no new work, and finishes what it has.
void Connection::wind_down() {
  if (state_ == State::accepting) wind_down_when_open_ = true;
  if (state_ != State::open) return;
  enter(State::winding_down);
  circuit_.order(Step::wind_down);
  if (circuit_.running()->delivers_after_close()) return await_quiet(UINT64_MAX, now());
  await_requests(now() + settings().close_timeout);
}

/// Closes a staged connection once its whole group has finished its requests. An NVMe host that
/// loses one queue tears down the others, along with the commands in flight on them.
void Connection::await_requests(os::TimePoint deadline) {
  const std::vector<Connection*> members =
      group() != nullptr ? group()->members : std::vector{this};
  // On every round, since a follower may have joined after the last.
  for (Connection* member : members) {
    if (member->state_ != State::winding_down) member->end(noted_ending());
  }
  if (std::ranges::none_of(members, &Connection::is_busy)) return release();
  if (!requests_finished_ && now() >= deadline) {
    return abort({Reason::close_timeout, "requests were still in flight after close_timeout"});
  }
  timer_.after(std::chrono::milliseconds(50), [this, deadline] { await_requests(deadline); });
}

bool Connection::is_busy() const {
  // The client's card has the last reply, but a Linux host may need its QP for a little longer, to
  // invalidate the request's memory key.
  constexpr auto client_lag = std::chrono::milliseconds(250);
  return is_committed() && (!requests_finished_ || now() < *requests_finished_ + client_lag);
}

void Connection::await_quiet(std::uint64_t last_activity, os::TimePoint last_progress) {
  const Totals so_far = totals();
  const std::uint64_t received = so_far.from.client.received + so_far.from.server.received;
  const std::uint64_t confirmed = so_far.from.client.confirmed + so_far.from.server.confirmed;
  const std::uint64_t activity = received + confirmed;
  if (activity != last_activity) {
    last_progress = now();
  } else if (received == confirmed) {
    return close(Side::client);
  } else if (now() - last_progress >= settings().close_timeout) {
    return time_out();
  }
  // Longer than a sender with credit left could be held up by our own RNR pause.
  const os::Duration moment = std::chrono::milliseconds(250) + settings().rnr_delay;
  timer_.after(moment, [this, activity, last_progress] { await_quiet(activity, last_progress); });
}

/// Stops posting to the ended leg, fails its QP, delivers its messages, and ends the other leg.
void Connection::close(Side ended) {
  enter(State::closing);
  ended_ = ended;
  await_delivery(UINT64_MAX, now());
  circuit_.order(Step::leg_ending, ended, [this, ended] {
    failed_by_relay_[ended] = true;
    if (!circuit_.running()->qp(ended).fail()) {
      // A QP that still runs may receive more, and may still read the slots.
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
