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

/// How long a closed pair waits for its last requests on a near QP, before it fails that QP. It is
/// longer than any outage that a companion survives.
constexpr auto near_side_timeout = std::chrono::seconds(70);

}  // namespace

worker::TunnelCircuit::Shape Pair::shape_for(const Offers& offers, const config::Route& route) {
  return {
      {std::min(offers.client.depth, route.window), std::min(offers.server.depth, route.window)},
      settings_of(route).max_message_size};
}

control::Cost Pair::cost(const Offers& offers, const config::Route& route) {
  const std::uint64_t bytes = worker::TunnelCircuit::queue_bytes(shape_for(offers, route));
  return {.memory = bytes, .locked = bytes, .connections = 1};
}

Pair::Pair(Origin origin, control::Ticket ticket, worker::PerSide<HostLink*> links,
           const Offers& offers, Side first)
    : LinkedSession(origin, std::move(ticket), Kind::pair), offers_(offers), first_(first) {
  for (const Side side : worker::both_sides) attach(*links[side]);
  tables_.calls.add_pair(offers_.client.call);
}

Pair::~Pair() {
  for (const Side side : worker::both_sides) {
    if (Companion* const companion = from_[side].companion) companion->remove_user(*this);
  }
}

void Pair::forget_companion(Side side) {
  from_[side].companion = nullptr;
  // The links read the lanes' counts as they lose the pair, so that comes first.
  detach();
  // The QPs may have requests that name the companion's memory.
  if (worker::Circuit* const circuit = circuit_.running()) circuit->dismantle();
}

void Pair::start() {
  const auto on_built = [this] {
    deadline_ = now() + proof_timeout;
    challenge(first_);
  };
  build_circuit([this] { return make_circuit(); }, on_built);
}

std::unique_ptr<worker::Circuit> Pair::make_circuit() {
  const worker::PerSide<worker::End> ends =
      open_ends({wire::to_init(hosts_.client.path, 0), wire::to_init(hosts_.server.path, 0)});
  placement_ = tables_.placements.number_of(ends);
  Observer& observer = *this;
  auto circuit = std::make_unique<worker::TunnelCircuit>(
      id_, ends, tables_.placements.domains_for(ends), shape_for(offers_, settings()), observer);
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

Side Pair::next_to_prove() const {
  return from_[first_].proof == Proof::given ? opposite(first_) : first_;
}

bool Pair::modify_qp(Side side, std::initializer_list<QpTransition> transitions) {
  try {
    wire::apply(tunnel_->qp(side).get(), transitions);
    return true;
  } catch (const Error& error) {
    abort({Reason::out_of_resources, error.what()});
    return false;
  }
}

bool Pair::connect_qp(Side side, std::uint32_t psn, const wire::Retries& retries) {
  return modify_qp(side,
                   {wire::to_receive(path_to(side), offers_[side].qp_number, 0, 0, 0),
                    wire::to_send(psn & wire::number_mask,
                                  read_depth(tunnel_->end(side), offers_[side].reads), retries)});
}

/// A QP's retries can be set only on its way to RTS, and those of the sending program are not known
/// at the time of the proof. So the QP is reset after it has carried a secret.
bool Pair::reset_qp(Side side) {
  if (!modify_qp(side, {{{.qp_state = IBV_QPS_RESET}, IBV_QP_STATE},
                        wire::to_init(hosts_[side].path, 0)})) {
    return false;
  }
  tunnel_->restart_far_queue(side);
  return true;
}

void Pair::challenge(Side side) {
  if (tunnel_->qp(side)->state != IBV_QPS_INIT && !reset_qp(side)) return;
  from_[side] = {.proof = Proof::asked,
                 .secret = os::random_value<std::uint64_t>(),
                 .psn = wire::random_psn()};
  send(side, wire::Challenge{offers_[side].id, tunnel_->qp(side)->qp_num, from_[side].psn});
  timer_.after(contested_proof_timeout, [this] { review_proof(); });
}

void Pair::on_proof_target(Side side, const wire::ProofTarget& target) {
  Direction& host = from_[side];
  if (!is_proving() || host.proof != Proof::asked ||
      !connect_qp(side, host.psn, {.timeout = hosts_[side].path.ack_timeout})) {
    return;
  }
  host.proof = Proof::writing;
  tunnel_->write_secret(side, {{host.secret, ~host.secret}, target.address, target.key});
}

void Pair::on_secret_posted(Side to) {
  if (from_[to].proof == Proof::writing) from_[to].proof = Proof::written;
}

bool Pair::accept_proof(Side side, std::uint64_t secret) {
  if (!is_proving() || from_[side].proof == Proof::given) return true;
  if (from_[side].proof < Proof::writing || secret != from_[side].secret) return false;
  from_[side].proof = Proof::given;
  if (!reset_qp(side)) return true;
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
  const std::optional<PairTable::Candidate> competitor =
      tables_.pairs.find_competitor(hosts_[side], offers_[side]);
  if (from_[side].proof == Proof::writing && now() < deadline_) {
    timer_.after(contested_proof_timeout, [this] { review_proof(); });
  } else if (competitor && side != first_ && from_[side].proof != Proof::writing) {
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
}

void Pair::send_not_joined(Side side, const wire::Text& reason) {
  // A QP that has been connected to this pair's cannot be offered again.
  if (from_[side].proof == Proof::not_asked)
    return send(side, wire::OfferRejected{offers_[side].id, reason});
  send(side, wire::QpClosed{offers_[side].id});
}

void Pair::join() {
  enter(State::open);
  timer_.cancel();
  deadline_ = os::never;
  trace("QPs joined");
  for (const Side side : worker::both_sides)
    send(side, wire::Established{offers_[side].id, placement_});
}

std::optional<Companion::Template> Pair::claim_template(Side side) {
  Direction& host = from_[side];
  if (state() != State::open || host.lane != Lane::unopened || host.companion != nullptr ||
      std::exchange(host.has_claimed_template, true)) {
    return std::nullopt;
  }
  return Companion::Template{placement_,
                             {tunnel_->end(Side::client), tunnel_->end(Side::server)},
                             workers_[side],
                             path_to(side)};
}

void Pair::on_sending(Side side, const wire::ReadyToSend& sending, Companion* companion) {
  Direction& host = from_[side];
  if (state() != State::open || host.lane != Lane::unopened || host.companion != nullptr) return;
  const std::uint32_t call = offers_[side].call;
  // As on a direct connection, the sequence number is a secret of the two programs.
  if (call == 0 && sending.psn != offers_[opposite(side)].receive_psn) {
    services_.runtime.events.warning("a QP's sq_psn is not its peer's rq_psn, so it cannot send",
                                     {{"id", id_}, {"host", hosts_[side].address.host()}});
    return close_lane(side);
  }
  if (companion == nullptr || companion->state() > State::open ||
      companion->placement() != placement_) {
    return refuse_lane(side, std::exchange(host.refusal, std::nullopt));
  }
  host.sending = sending;
  if (const Call* found = tables_.calls.find(call)) found->restore_retries(host.sending, side);
  host.companion = companion;
  companion->add_user(*this);
}

void Pair::refuse_lane(Side side, const std::optional<CloseReason>& reason) {
  from_[side].has_claimed_template = false;
  send(side, wire::LaneRefused{offers_[side].id, reason ? text_for(*reason) : wire::Text()});
}

void Pair::on_companion_ready(Side side) {
  Direction& host = from_[side];
  const wire::ReadyToSend& sending = host.sending;
  const Side to = opposite(side);
  // The secret has used the first PSN.
  if (state() != State::open || host.lane != Lane::unopened ||
      !connect_qp(to, from_[to].psn + 1, {sending.timeout, sending.retries, sending.rnr_retries})) {
    return;
  }
  host.lane = Lane::open;
  tunnel_->open(side, host.companion->task(), {sending.lane, sending.ring});
}

void Pair::on_opened(Side from) {
  if (from_[from].lane == Lane::open) send(from, from_[from].companion->describe(offers_[from].id));
}

void Pair::on_companion_closed(Side side, const CloseReason& reason) {
  if (from_[side].lane != Lane::unopened) return drain(reason, linger_timeout);
  std::exchange(from_[side].companion, nullptr)->remove_user(*this);
  refuse_lane(side, reason);
}

void Pair::on_stopped(const worker::TunnelLane::Stopped& stop) {
  if (state() == State::closed) return;
  from_[stop.from].has_stopped = true;
  if (stop.status != IBV_WC_SUCCESS) {
    from_[stop.from].failure = stop.status;
    close_lane(stop.from);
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
  on_stopped({side, IBV_WC_SUCCESS, /*at_far_end=*/false});
}

void Pair::on_qp_closed(Side side, bool wants_answers) {
  if (was_accepted() && !wants_answers) close_lane(side);
  on_host_lost(side, {disconnect_reason(side)});
}

void Pair::on_host_lost(Side side, const CloseReason& reason) {
  if (is_proving() && side != first_ && offers_[side].call == 0) return evict_second();
  drain(reason, linger_timeout);
}

void Pair::end(CloseReason reason) { drain(std::move(reason), settings().close_timeout); }

/// Finishes the requests that the relay has received, and begins no others.
void Pair::drain(CloseReason reason, os::Duration timeout) {
  if (state() == State::closed) return;
  if (from_.client.lane == Lane::unopened && from_.server.lane == Lane::unopened) {
    return abort(std::move(reason));
  }
  if (state() == State::open) {
    enter(State::draining);
    note(std::move(reason));
    circuit_.order(Step::drain);
  }
  deadline_ = std::min(deadline_, now() + timeout);
  timer_.at(deadline_, [this] { release(); });
}

void Pair::close_lane(Side side) {
  Lane& lane = from_[side].lane;
  if (lane == Lane::unopened) {
    lane = Lane::closed;
    send(side, wire::QpClosed{offers_[side].id});
  } else if (lane == Lane::open) {
    lane = Lane::closing;
    tunnel_->close_near_side(side);
  }
}

void Pair::on_near_side_closed(Side from, std::uint32_t completed) {
  from_[from].lane = Lane::closed;
  send(from, wire::QpClosed{offers_[from].id, completed, from_[from].failure});
  if (state() == State::closed) finish_once_lanes_have_closed();
}

void Pair::tear_down() {
  const bool has_failed = !is_orderly(close_reason().code);
  if (was_accepted()) {
    failed_by_relay_ = {true, true};
    tunnel_->fail_qps();
  }
  for (const Side side : worker::both_sides) {
    was_accepted() ? close_lane(side)
                   : send_not_joined(side, has_failed ? text_for(close_reason()) : wire::Text());
    if (links_[side] != nullptr) tables_.pairs.remove(*links_[side], offers_[side].id);
  }
  timer_.after(near_side_timeout, [this] {
    for (const Side side : worker::both_sides) {
      if (from_[side].lane != Lane::closing) continue;
      from_[side].companion->abort(
          {control::failure_of(side), "its companion does not take acknowledgements"});
    }
  });
  finish_once_lanes_have_closed();
}

void Pair::finish_once_lanes_have_closed() {
  if (from_.client.lane == Lane::closing || from_.server.lane == Lane::closing) return;
  timer_.cancel();
  detach();
  tables_.calls.remove_pair(offers_.client.call);
  finish();
}

}  // namespace ibrelay::kinds::tunnel
