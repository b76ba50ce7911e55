#include "control/session/rc_session.hpp"

#include "control/session/diagnosis.hpp"
#include "control/session/qp_states.hpp"

namespace ibrelay::control {

using worker::Side;
using worker::Step;

cm::ReadDepths RcSession::device_depths() const {
  int served = UINT8_MAX - 1;  // librdmacm gives 255 a meaning of its own.
  int issued = served;
  for (const Side side : worker::both_sides) {
    const ibv_device_attr& limits = circuit_.running()->end(side).device->limits;
    served = std::min(served, limits.max_qp_rd_atom);
    issued = std::min(issued, limits.max_qp_init_rd_atom);
  }
  return {static_cast<std::uint8_t>(served), static_cast<std::uint8_t>(issued)};
}

/// Each peer is offered the other's read depths, within the limits of the relay's own devices.
cm::ReadDepths RcSession::depths_for_backend() const {
  const cm::ReadDepths most = device_depths();
  const cm::ReadDepths client = request().depths;
  return {std::min(client.issued, most.served), std::min(client.served, most.issued)};
}

cm::ReadDepths RcSession::depths_for_client(cm::ReadDepths backend) const {
  const cm::ReadDepths most = device_depths();
  const cm::ReadDepths offer = request().depths;
  return {std::min({backend.issued, offer.served, most.served}),
          std::min({reads_of_client(backend), offer.issued, most.issued})};
}

void RcSession::on_answer(const cm::Event& event) {
  if (const auto* response = std::get_if<cm::Responded>(&event)) accept(*response);
}

void RcSession::accept(cm::Responded response) {
  const cm::ReadDepths depths = depths_for_client(response.depths);
  if (const char* fault = review_accept(response.data, depths)) {
    return abort({Reason::protocol_error, fault});
  }

  // Once its QP can receive, the server may hand over messages, and those must be accounted for.
  try {
    ready_client(depths);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  commit(State::accepting);
  try {
    ready_qp(Side::server, response.transitions, std::nullopt);
  } catch (const Error& error) {
    return abort({Reason::server_failed, error.what()});
  }
  accept_client(depths, response.data);
}

void RcSession::ready_client(cm::ReadDepths depths) {
  ready_qp(Side::client, request().transitions, depths);
}

void RcSession::accept_client(cm::ReadDepths depths, const cm::PrivateData& data) {
  const std::uint32_t qp_number = circuit_.running()->qp(Side::client)->qp_num;
  services_.cm.send(cm::Accept{leg_id(Side::client), {qp_number, depths, data}});
  timer_.after(settings().connect_timeout, [this] {
    on_leg_failure(Side::client, {Reason::client_silent, "it never completed its connect"});
  });
}

void RcSession::on_leg_event(Side side, const cm::Event& event) {
  if (std::holds_alternative<cm::Established>(event)) {
    if (state() == State::accepting) on_established();
  } else if (std::holds_alternative<cm::Disconnected>(event)) {
    // A client that sends and disconnects at once may never be reported as established.
    is_client_up_ |= side == Side::client;
    // A peer's disconnect can overtake the flushes of a QP that its own request broke, and on
    // Soft-RoCE those are the only sign of the cause.
    if (!failed_by_relay_[side] && is_in_state(circuit_.running()->qp(side), IBV_QPS_ERR)) {
      const worker::Fault flush{side, worker::Fault::Kind::receive, IBV_WC_WR_FLUSH_ERR};
      note(Diagnosis{settings(), totals()}.of(flush));
    }
    on_leg_failure(
        side, {side == Side::client ? Reason::client_disconnected : Reason::server_disconnected});
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    on_leg_failure(side, {failure_of(side), failed->failure.text.str()});
  } else if (std::holds_alternative<cm::Rejected>(event)) {
    // A peer whose QP our first messages broke also rejects. Their completions say more, but only
    // if they come before the rejection.
    std::string detail = "it withdrew before the connect was complete";
    if (side == Side::server && totals().from.client.received != 0) {
      detail += "; the server's receive buffer may be smaller than the first messages";
    }
    on_leg_failure(side, {failure_of(side), detail, /*is_guess=*/true});
  }
}

void RcSession::on_comm_established() {
  if (!std::exchange(is_client_up_, true) && has_answered_client())
    services_.cm.send(cm::Notify{leg_id(Side::client)});
}

void RcSession::on_established() {
  open(/*server_is_up=*/true);
  if (drains_when_open_) drain();
}

void RcSession::open(bool server_is_up) {
  enter(State::open);
  trace("connection open");
  if (server_is_up) services_.cm.send(cm::Establish{leg_id(Side::server)});
  circuit_.order(Step::open);
  schedule_probe();
}

void RcSession::schedule_probe() {
  const std::optional<os::Duration> interval = settings().keepalive;
  if (!interval) return timer_.cancel();
  // Probes fall on multiples of the interval, so that an idle worker wakes once for all its
  // connections.
  const os::TimePoint next = now() + (*interval - now().time_since_epoch() % *interval);
  timer_.at(next, [this] {
    circuit_.order(Step::probe);
    schedule_probe();
  });
}

/// Ends a healthy connection by the relay's choice: takes no new work, and finishes what it has.
void RcSession::drain() {
  if (state() == State::accepting) drains_when_open_ = true;
  if (state() != State::open) return;
  enter(State::draining);
  trace("connection closing");
  circuit_.order(Step::drain);
  finish_work();
}

}  // namespace ibrelay::control
