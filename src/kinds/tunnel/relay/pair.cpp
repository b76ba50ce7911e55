#include "kinds/tunnel/relay/pair.hpp"

#include <fmt/core.h>

#include "base/os/random.hpp"
#include "control/session/qp_states.hpp"
#include "kinds/tunnel/relay/call.hpp"
#include "kinds/tunnel/relay/tables.hpp"

namespace ibrelay::kinds::tunnel {

using control::CloseReason;
using control::Reason;
using worker::Side;
using worker::Step;

namespace {

/// A program may leave the moment that it has a message. The relay waits this long for the
/// acknowledgements on their way, so that the sender's completions are successes.
constexpr auto linger_timeout = std::chrono::seconds(2);
/// How long a host has to prove its QP while another offer claims the same one, and how long both
/// hosts have otherwise.
constexpr auto contested_proof_timeout = std::chrono::seconds(2);
constexpr auto proof_timeout = std::chrono::seconds(60);

std::uint32_t random_psn() { return os::random_value<std::uint32_t>() & wire::number_mask; }

}  // namespace

worker::TunnelCircuit::Shape Pair::shape_for(const Offers& offers, const config::Route& route) {
  return {
      {std::min(offers.client.depth, route.window), std::min(offers.server.depth, route.window)},
      {offers.client.slot_size, offers.server.slot_size},
      settings_of(route).staging_size,
      settings_of(route).max_message_size};
}

Pair::Pair(Origin origin, control::Ticket ticket, worker::PerSide<HostLink*> links,
           const Offers& offers, Side first)
    : LinkedSession(origin, std::move(ticket), Kind::pair),
      offers_(offers),
      shape_(shape_for(offers, settings())),
      first_(first),
      companion_psn_(random_psn()) {
  for (const Side side : worker::both_sides) attach(*links[side]);
  tables_.calls.add_pair(offers_.client.call);
}

void Pair::start() {
  const auto on_built = [this] {
    deadline_ = now() + proof_timeout;
    challenge(first_);
  };
  build_circuit([this] { return make_circuit(); }, on_built);
}

std::unique_ptr<worker::Circuit> Pair::make_circuit() {
  auto circuit = std::make_unique<worker::TunnelCircuit>(
      id_, open_ends({wire::to_init(hosts_.client.path, 0), wire::to_init(hosts_.server.path, 0)}),
      shape_, [this](const worker::TunnelLane::Stopped& stop) { on_stop(stop); });
  tunnel_ = circuit.get();
  return circuit;
}

wire::Path Pair::path_to(Side side) const {
  const wire::Offer& offer = offers_[side];
  wire::Path path =
      hosts_[side].path.in_class({offer.traffic_class, offer.service_level, offer.flow_label});
  control::apply_service_class(path.address, settings());
  return path;
}

/// The read depth towards one side. It is at least one, so that a QP which serves no reads refuses
/// them itself.
std::uint8_t Pair::reads_towards(Side side, std::uint8_t served) const {
  const int most = tunnel_->end(side).device->limits.max_qp_init_rd_atom;
  return static_cast<std::uint8_t>(std::max(1, std::min<int>(served, most)));
}

Side Pair::next_to_prove() const {
  return from_[first_].proof == Proof::given ? opposite(first_) : first_;
}

void Pair::challenge(Side side) {
  const wire::Offer& offer = offers_[side];
  ibv_qp* const qp = tunnel_->qp(side).get();
  const std::uint32_t psn = from_[side].psn = random_psn();
  try {
    // A host that was evicted knows the QP's old PSN, and may have used it to fail the QP.
    if (qp->state != IBV_QPS_INIT) {
      wire::apply(
          qp, {{{.qp_state = IBV_QPS_RESET}, IBV_QP_STATE}, wire::to_init(hosts_[side].path, 0)});
    }
    wire::apply(qp, {wire::with_access(wire::to_receive(path_to(side), offer.qp_number, psn, 1, 0),
                                       IBV_ACCESS_REMOTE_READ)});
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  from_[side].proof = Proof::asked;
  const worker::TunnelCircuit::ExposedSecret& secret = tunnel_->secret(side);
  send(side, wire::Challenge{secret.address, secret.key, offer.id, qp->qp_num, psn});
  timer_.after(contested_proof_timeout, [this] { review_proof(); });
}

bool Pair::accept_proof(Side side, std::uint64_t secret) {
  if (!is_proving() || from_[side].proof == Proof::given) return true;
  if (from_[side].proof != Proof::asked || secret != tunnel_->secret(side).value) return false;
  from_[side].proof = Proof::given;
  if (side != first_) {
    join();
  } else if (links_[opposite(side)] != nullptr) {
    challenge(opposite(side));
  } else {
    review_proof();
  }
  return true;
}

void Pair::review_proof() {
  const Side side = next_to_prove();
  const std::optional<PairTable::Candidate> competitor = tables_.pairs.find_competitor(
      hosts_[side], offers_[side], side == first_ ? wire::largest_slot : shape_.slot_sizes[side]);
  if (competitor && side != first_) {
    evict_second();
    attach(*competitor->first);
    offers_[side] = competitor->second;
    tables_.pairs.assign(*competitor->first, offers_[side].id, *this);
    challenge(side);
  } else if (competitor || now() >= deadline_) {
    abort({Reason::connect_timeout,
           fmt::format("{} did not prove that it controls QP {}", hosts_[side].address.host(),
                       offers_[side].qp_number)});
  } else {
    timer_.after(contested_proof_timeout, [this] { review_proof(); });
  }
}

void Pair::evict_second() {
  const Side side = opposite(first_);
  send_not_joined(side, {});
  if (links_[side] != nullptr) tables_.pairs.remove(*links_[side], offers_[side].id);
  detach(side);
  from_[side] = {};
}

void Pair::send_not_joined(Side side, const wire::Text& reason) {
  // A QP that has been connected to this pair's cannot be offered again.
  if (from_[side].proof == Proof::not_asked)
    return send(side, wire::OfferRejected{offers_[side].id, reason});
  send_qp_closed(side, IBV_WC_SUCCESS);
}

void Pair::join() {
  try {
    for (const Side side : worker::both_sides) {
      wire::apply(tunnel_->companion(side).get(),
                  {wire::to_receive(path_to(side), offers_[side].companion, companion_psn_, 0,
                                    control::rnr_timer_code(settings().rnr_delay))});
    }
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  enter(State::open);
  timer_.cancel();
  deadline_ = os::never;
  trace("QPs joined");
  for (const Side side : worker::both_sides) {
    send(side,
         wire::Established{offers_[side].id, tunnel_->companion(side)->qp_num, companion_psn_});
  }
}

void Pair::on_sending(Side side, const wire::ReadyToSend& sending) {
  if (state() != State::open || from_[side].is_open) return;
  const std::uint32_t call = offers_[side].call;
  // As on a direct connection, the sequence number is a secret of the two programs.
  if (call == 0 && sending.psn != offers_[opposite(side)].receive_psn) {
    services_.runtime.events.warning("a QP's sq_psn is not its peer's rq_psn, so it cannot send",
                                     {{"id", id_}, {"host", hosts_[side].address.host()}});
    return send_qp_closed(side, IBV_WC_SUCCESS);
  }
  wire::ReadyToSend corrected = sending;
  if (const Call* found = tables_.calls.find(call)) found->restore_retries(corrected, side);
  open(side, corrected);
}

void Pair::open(Side from, const wire::ReadyToSend& sending) {
  const Side to = opposite(from);
  const wire::Retries retries{sending.timeout, sending.retries, sending.rnr_retries};
  const wire::Path& path = hosts_[from].path;
  const std::uint8_t least_timeout =
      control::ack_timeout_code(settings(), path.ack_timeout, path.is_infiniband());
  try {
    wire::apply(tunnel_->companion(from).get(),
                {wire::to_send(companion_psn_, reads_towards(from, offers_[from].companion_reads),
                               wire::companion_retries(retries, least_timeout))});
    wire::apply(
        tunnel_->qp(to).get(),
        {wire::with_access(
            wire::to_send(from_[to].psn, reads_towards(to, offers_[to].reads), retries), 0)});
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  from_[from].is_open = true;
  tunnel_->open(from);
}

void Pair::on_stop(const worker::TunnelLane::Stopped& stop) {
  if (state() == State::closed) return;
  from_[stop.from].has_stopped = true;
  if (stop.status != IBV_WC_SUCCESS) {
    send_qp_closed(stop.from, stop.status);
    const Side to = opposite(stop.from);
    const std::string detail =
        fmt::format("a request from {} failed: {}", hosts_[stop.from].address.host(),
                    ibv_wc_status_str(stop.status));
    const Reason silence = to == Side::client ? Reason::client_silent : Reason::server_silent;
    // Once a program has left, a request to it is bound to fail.
    if (state() == State::open) {
      const bool unanswered = stop.at_far_end && stop.status == IBV_WC_RETRY_EXC_ERR;
      drain({unanswered ? silence : control::failure_of(stop.from), detail}, linger_timeout);
    }
  }
  if (from_.client.has_stopped && from_.server.has_stopped) release();
}

void Pair::on_fault(Side side, CloseReason reason) {
  // Whoever holds the second place can fail its QP, which challenge() resets for the next offer.
  if (is_proving() && side != first_) return;
  if (state() < State::open) return abort(std::move(reason));
  if (state() == State::open) drain(std::move(reason), linger_timeout);
  on_stop({side, IBV_WC_SUCCESS, /*at_far_end=*/false});
}

void Pair::on_host_lost(Side side, const CloseReason& reason) {
  if (is_proving() && side != first_ && offers_[side].call == 0) return evict_second();
  drain(reason, linger_timeout);
}

void Pair::end(CloseReason reason) { drain(std::move(reason), settings().close_timeout); }

/// Finishes the requests that the relay has received, and begins no others.
void Pair::drain(CloseReason reason, os::Duration timeout) {
  if (state() == State::closed) return;
  if (!from_.client.is_open && !from_.server.is_open) return abort(std::move(reason));
  if (state() == State::open) {
    enter(State::draining);
    note(std::move(reason));
    circuit_.order(Step::drain);
  }
  deadline_ = std::min(deadline_, now() + timeout);
  timer_.at(deadline_, [this] { release(); });
}

void Pair::send_qp_closed(Side side, ibv_wc_status status) {
  if (std::exchange(from_[side].has_sent_qp_closed, true)) return;
  const auto completed = static_cast<std::uint32_t>(tunnel_->traffic(side).confirmed.get());
  send(side, wire::QpClosed{offers_[side].id, completed, status});
}

void Pair::tear_down() {
  const bool has_failed = !is_orderly(close_reason().code);
  for (const Side side : worker::both_sides) {
    if (was_accepted()) {
      send_qp_closed(side, IBV_WC_SUCCESS);
    } else {
      send_not_joined(side, has_failed ? text_for(close_reason()) : wire::Text());
    }
    if (links_[side] != nullptr) tables_.pairs.remove(*links_[side], offers_[side].id);
  }
  detach();
  tables_.calls.remove_pair(offers_.client.call);
  finish();
}

}  // namespace ibrelay::kinds::tunnel
