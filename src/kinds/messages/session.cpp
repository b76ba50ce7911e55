#include "kinds/messages/session.hpp"

#include <fmt/core.h>

#include "kinds/messages/settings.hpp"

namespace ibrelay::kinds::messages {

using control::Counts;
using control::Reason;
using control::Totals;
using worker::Side;

std::unique_ptr<worker::Circuit> MessageSession::make_circuit(const cm::Resolved& server) {
  // Two workers contend at every post for the cache line of a QP's doorbell records, so by default
  // the lanes are apart only while the ports are quiet.
  const Lanes lanes = settings_of(settings()).lanes;
  const Spread spread = lanes == Lanes::automatic ? Spread::two_workers_while_quiet
                        : lanes == Lanes::apart   ? Spread::two_workers
                                                  : Spread::one_worker;
  Observer& observer = *this;
  auto circuit = std::make_unique<worker::MessageCircuit>(id_, open_ends(server, spread),
                                                          shape_of(settings()), observer);
  lanes_ = circuit.get();
  return circuit;
}

void MessageSession::on_established() {
  if (!ended_) return RcSession::on_established();
  open(/*server_is_up=*/false);
  close(*ended_);
}

void MessageSession::on_leg_failure(Side side, control::CloseReason reason) {
  note(std::move(reason));
  if (ended_ == side) return;
  // With both legs gone, there is nobody to deliver to.
  if (ended_) return release();
  if (state() != State::accepting) return close(side);
  if (side == Side::server) {
    // The server's messages can still be delivered, once the client's leg is up.
    ended_ = side;
  } else if (is_client_up() || totals().from.client.received != 0) {
    open(/*server_is_up=*/true);
    close(side);
  } else {
    release();
  }
}

void MessageSession::await_quiet(std::uint64_t last_activity, os::TimePoint last_progress) {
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
  // The interval is longer than the relay's own RNR delay could hold up a sender that has credit.
  const os::Duration moment = std::chrono::milliseconds(250) +
                              settings().rnr_delay.value_or(control::longest_auto_rnr_delay);
  timer_.after(moment, [this, activity, last_progress] { await_quiet(activity, last_progress); });
}

/// Stops posting to the ended leg, fails its QP, delivers its messages, and ends the other leg.
void MessageSession::close(Side ended) {
  enter(State::closing);
  trace("connection closing");
  stop_leases();
  ended_ = ended;
  await_delivery(UINT64_MAX, now());
  lanes_->stop_leg(ended);
}

void MessageSession::on_leg_stopped() {
  if (++stopped_lanes_ != 2 || !is_live()) return;
  const Side ended = ended_.value_or(Side::client);
  failed_by_relay_[ended] = true;
  if (!lanes_->qp(ended).fail()) {
    // A QP that still runs may receive more, and may still read the slots.
    return abort({control::failure_of(ended), "the device would not stop its QP"});
  }
  close_leg(ended);
  lanes_->drain_leg(ended);
}

void MessageSession::on_leg_drained() {
  if (++drained_lanes_ == 2) release();
}

void MessageSession::await_delivery(std::uint64_t last_confirmed, os::TimePoint last_progress) {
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

void MessageSession::time_out() {
  const Counts from_client = totals().from.client;
  const Side stalled = ended_                                          ? opposite(*ended_)
                       : from_client.received != from_client.confirmed ? Side::server
                                                                       : Side::client;
  abort({Reason::close_timeout,
         fmt::format("the {} took no message for the whole of close_timeout", name_of(stalled))});
}

}  // namespace ibrelay::kinds::messages
