#include "control/session/dialled_session.hpp"

#include <fmt/core.h>

#include "base/os/assert.hpp"
#include "control/session/private_data.hpp"
#include "control/session/qp_states.hpp"

namespace ibrelay::control {

using worker::Side;

DialledSession::DialledSession(Origin origin, Ticket ticket, const cm::Requested& request)
    : Session(origin, std::move(ticket)),
      request_(request),
      deadline_(now() + settings().connect_timeout),
      source_(settings(), request.peer) {
  legs_.client = {request.peer, request.local, request.port.device.str()};
  limit_whole_connect();
  trace("client admitted");
}

void DialledSession::begin() {
  if (phase_ != Phase::waiting) return;
  in_setup_ = true;
  ++ticket_.route->setting_up;
  plan();
}

void DialledSession::plan() {
  plan_ = DialPlan(ticket_, client_host(), source_, now(), subsystem_);
  if (plan_.all_draining) return reject({Reason::draining});
  if (plan_.awaits_names && plan_.empty() && now() < deadline_) {
    return timer_.at(std::min(now() + std::chrono::milliseconds(20), deadline_),
                     [this] { plan(); });
  }
  dial_next();
}

void DialledSession::enter(Phase next) {
  // Only a new attempt goes back: from any phase of the last one to building, and on to resolving.
  const bool dialling = phase_ >= Phase::resolving && phase_ <= Phase::connecting;
  const bool next_attempt = (dialling && next == Phase::building) ||
                            (phase_ == Phase::building && next == Phase::resolving);
  const bool in_order =
      next <= Phase::over && static_cast<int>(next) == static_cast<int>(phase_) + 1;
  const bool around_hearing = (phase_ == Phase::building && next == Phase::hearing) ||
                              (phase_ == Phase::hearing && next == Phase::building) ||
                              ((dialling || is_hearing()) && next == Phase::declining);
  IBRELAY_ASSERT(in_order || next_attempt || around_hearing ||
                 (next == Phase::over && phase_ != Phase::over));
  phase_ = next;
}

std::optional<CloseReason> DialledSession::objection_to(const Address& address) const {
  if (address == request_.local) {
    // The configuration's check cannot see where a name will lead.
    return CloseReason{Reason::backend_unreachable,
                       address.to_string() + " is this route's own listener; correct `to`"};
  }
  const std::size_t room = connect_data_room(request_.point.transport, address);
  if (!fit_into(ticket_.private_data, room)) {
    return CloseReason{
        Reason::private_data_too_long,
        fmt::format("an IP backend takes {} bytes of it; give the backend a GID", room)};
  }
  if (address.family() == AF_IB && !suits_native_request(ticket_.private_data)) {
    return CloseReason{
        Reason::private_data_unsupported,
        "a request to a GID cannot carry its first two bytes; give the backend an IP "
        "address"};
  }
  return std::nullopt;
}

void DialledSession::dial_next() {
  if (plan_.empty() || now() >= deadline_) return give_up();
  const DialPlan::Target target = plan_.take();
  use_backend(target.backend);
  legs_.server = {.peer = target.address,
                  .device = accepted_client_first_ ? legs_.server.device : ""};
  if (std::optional<CloseReason> objection = objection_to(target.address)) {
    plan_.note_failure(std::move(*objection));
    return dial_next();
  }

  enter(Phase::resolving);
  ++attempt_;
  trace("resolving backend");
  leg_exists_.server = true;
  peer_ece_.server.reset();
  const os::TimePoint share_ends = plan_.share_ends(now(), deadline_);
  limit_attempt(share_ends);
  // On the cm id, the type of service also goes in the request, and so into the server's QP.
  std::optional<std::uint8_t> type_of_service = settings().type_of_service;
  if (const std::uint8_t own = client_path().grh.traffic_class; !type_of_service && own != 0) {
    type_of_service = own;
  }
  services_.cm.send(cm::Resolve{leg_id(Side::server), request_.point.transport,
                                source_.towards(target.address, backend_->source()), target.address,
                                type_of_service,
                                std::chrono::ceil<std::chrono::milliseconds>(share_ends - now())});
}

void DialledSession::limit_attempt(os::TimePoint share_ends) {
  backend_->note_attempt(share_ends);
  // A client that spent its time waiting for the relay proves nothing against a backend.
  const bool fair = share_ends - now() >= std::min<os::Duration>(std::chrono::seconds(1),
                                                                 settings().connect_timeout / 10);
  timer_.at(share_ends, [this, fair] {
    const std::string why = "no answer within its share of connect_timeout";
    fair ? attempt_failed(why) : abandon_attempt(why);
  });
}

void DialledSession::limit_whole_connect() {
  timer_.at(deadline_, [this] { reject(relay_was_busy()); });
}

void DialledSession::on(const cm::Event& event) {
  const std::uint32_t attempt = cm::leg_of(event).value_or(cm::LegId()).attempt;
  const Side side = attempt == 0 ? Side::client : Side::server;
  if (!leg_exists_[side] || attempt != leg_id(side).attempt) return;
  if (const auto* offer = std::get_if<cm::PeerEce>(&event)) {
    peer_ece_[side] = offer->ece;
    return;
  }
  if (phase_ == Phase::committed) return on_leg_event(side, event);
  if (side == Side::client) {
    const bool left = std::holds_alternative<cm::Disconnected>(event) ||
                      std::holds_alternative<cm::Rejected>(event) ||
                      std::holds_alternative<cm::Failed>(event);
    if (!left || !accepted_client_first_) return;
    // A client that the adapter refused may leave before the worker's report, which counts it.
    return is_hearing() ? hang_up({}) : abort({Reason::client_disconnected});
  }

  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    failed->at_source ? on_source_failure(failed->failure) : on_failure(failed->failure);
  } else if (const auto* rejected = std::get_if<cm::Rejected>(&event)) {
    on_rejection(rejected->data);
  } else if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    build(*resolved);
  } else if (phase_ == Phase::connecting) {
    on_answer(event);
  }
}

void DialledSession::on_failure(const cm::Failure& failure) {
  if (failure.code == ENETDOWN) {
    backend_->path.is_doubtful = true;
    return abandon_attempt(failure.text.str());
  }
  if (failure.code != ESTALE) return attempt_failed(failure.text.str());
  // The backend still has a connection from an earlier QP of this number. Rejecting ours makes it
  // end that one, so it is healthy and will soon accept.
  constexpr std::uint32_t most_retries = 4;
  if (stale_rejections_ == most_retries) return abandon_attempt(failure.text.str());
  plan_.put_back({backend_, legs_.server.peer});
  abandon_attempt(failure.text.str(), std::chrono::milliseconds(10 << 2 * stale_rejections_++));
}

/// What is wrong with one client's own source says nothing of the backend.
void DialledSession::on_source_failure(const cm::Failure& failure) {
  if (source_.is_privileged() && (failure.code == EADDRINUSE || failure.code == EACCES)) {
    source_.pass_over_port(failure.code);
    if (!source_.is_privileged()) warn_once(explain_ordinary_port(failure.code));
    plan_.put_back({backend_, legs_.server.peer});
    return abandon_attempt(failure.text.str());
  }
  if (!source_.mapped()) return on_failure(failure);
  backend_->end_attempt();
  reject({Reason::backend_unreachable,
          fmt::format("cannot connect from this client's source {}; add that address to the port "
                      "that reaches the backend ({})",
                      source_.mapped()->host(), failure.text.str())});
}

/// A rejection that gives no reason, or only a lack of resources, may not hold at another backend.
void DialledSession::on_rejection(const cm::PrivateData& data) {
  const RouteKind& kind = kind_of(settings());
  if (!is_blank(data.bytes()) && !is_padded_copy(data, refusal_data())) {
    backend_answered();
    return reject({Reason::backend_rejected}, data);
  }
  server_rejection_ = data;
  // Linux also answers in this way when the port has a listener, but only of another address
  // family, so a name's other addresses may yet work.
  const std::string why = "it rejected the connect as an overloaded server does";
  kind.servers_explain_rejections(settings()) ? attempt_failed(why) : abandon_attempt(why);
}

void DialledSession::build(const cm::Resolved& resolved) {
  backend_->note_path(name_of(resolved.port));
  enter(Phase::building);
  limit_whole_connect();
  legs_.server.local = resolved.local;
  resend_interval_ = resolved.path.resend_interval;
  if (accepted_client_first_) return keep_circuit(resolved);
  legs_.server.device = resolved.port.device.str();
  failed_by_relay_ = {};
  const auto out_of_resources = [this](const Error& error) {
    reject({Reason::out_of_resources, error.what()});
  };
  try {
    circuit_.build(
        make_circuit(resolved),
        [this] { ticket_.opening.welcome.empty() ? connect() : hear_client(); }, out_of_resources);
  } catch (const Error& error) {
    out_of_resources(error);
  }
}

void DialledSession::hear_client() {
  const worker::Circuit& circuit = *circuit_.running();
  const int most_reads = circuit.end(Side::client).device->limits.max_qp_init_rd_atom;
  const cm::ReadDepths depths{
      .issued = static_cast<std::uint8_t>(std::min<int>(request_.depths.issued, most_reads))};
  if (depths.issued == 0)
    return reject({Reason::protocol_error, "the client allows no RDMA reads"});
  try {
    ready_qp(Side::client, request_.transitions, depths);
  } catch (const Error& error) {
    return reject({Reason::out_of_resources, error.what()});
  }
  enter(Phase::hearing);
  accepted_client_first_ = true;
  // A silent client must not hold up other connects.
  leave_setup();
  backend_->end_attempt();
  use_backend(nullptr);
  close_leg(Side::server);
  legs_.server = {.device = legs_.server.device};
  circuit_.order(worker::Step::hear);
  services_.cm.send(cm::Accept{
      leg_id(Side::client),
      {circuit.qp(Side::client)->qp_num, depths, cm::PrivateData(ticket_.opening.welcome)}});
  timer_.at(deadline_, [this] { abort({Reason::client_silent, "it never named a subsystem"}); });
}

void DialledSession::dial_for(std::string subsystem) {
  enter(Phase::building);
  subsystem_ = std::move(subsystem);
  // A host opens all its queues before it speaks on any, which is no backend's time.
  deadline_ = now() + settings().connect_timeout;
  plan();
}

void DialledSession::keep_circuit(const cm::Resolved& resolved) {
  const worker::End& end = circuit_.running()->end(Side::server);
  const ibv_qp_attr& made_for = end.init.attributes;
  if (end.device->name == resolved.port.device.str() && made_for.port_num == resolved.port.number &&
      made_for.pkey_index == resolved.init.attributes.pkey_index) {
    return connect();
  }
  abandon_attempt(
      "it is on another port or partition than the route's other backends, which subsystems does "
      "not allow; give it a route of its own");
}

void DialledSession::connect() {
  enter(Phase::connecting);
  limit_attempt(plan_.share_ends(now(), deadline_, resend_interval_));
  trace("connecting to backend");
  // As on a direct connection, the server is offered ECE only if the client offers it.
  if (peer_ece_.client) offer_ece(Side::server);
  const std::size_t room = connect_data_room(request_.point.transport, legs_.server.peer);
  services_.cm.send(
      cm::Connect{leg_id(Side::server),
                  {circuit_.running()->qp(Side::server)->qp_num, depths_for_backend(),
                   fit_into(ticket_.private_data, room).value_or(cm::PrivateData())},
                  /*ends_with_client=*/circuit_.running()->client_repeats_requests()});
}

void DialledSession::offer_ece(Side side) {
  if (const std::optional<ibv_ece> ece = ece_of(circuit_.running()->qp(side))) {
    services_.cm.send(cm::LocalEce{leg_id(side), *ece});
  }
}

void DialledSession::ready_qp(Side side, const cm::Transitions& transitions,
                              std::optional<cm::ReadDepths> depths) {
  const QueuePair& qp = circuit_.running()->qp(side);
  const std::optional<ibv_ece>& offer = peer_ece_[side];
  const bool uses_ece = offer && agree_on_ece(qp, *offer);
  // A storage host gives up on a path after 5 s at the soonest, and a request is forwarded up to a
  // second after the host was last known to be alive.
  constexpr os::Duration server_resend_limit = std::chrono::seconds(4);
  const bool is_limited = side == Side::server && circuit_.running()->client_repeats_requests();
  make_ready(qp, transitions, settings(), client_path(), depths,
             is_limited ? std::optional(server_resend_limit) : std::nullopt);
  // A device settles its options on the way to ready-to-receive. The accept tells the client.
  if (uses_ece && side == Side::client) offer_ece(side);
}

void DialledSession::attempt_failed(const std::string& why) {
  // A name's other addresses may yet work.
  if (!plan_.has_more_of(*backend_)) backend_failed(why);
  abandon_attempt(why);
}

void DialledSession::abandon_attempt(const std::string& why, os::Duration pause) {
  backend_->end_attempt();
  plan_.note_unreachable(legs_.server.peer, why);
  if (plan_.empty()) return give_up();
  enter(Phase::building);
  timer_.at(deadline_, [this] { give_up(); });
  close_leg(Side::server);
  trace("attempt abandoned");
  const auto go_on = [this, pause] {
    if (pause == os::Duration::zero()) return dial_next();
    timer_.at(std::min(now() + pause, deadline_), [this] { dial_next(); });
  };
  if (accepted_client_first_) return go_on();
  // The next backend may be on another device, so nothing of this circuit can be kept.
  legs_.server.device.clear();
  failed_by_relay_ = {true, true};
  circuit_.retire(go_on);
}

/// A server's own answer tells the client more than the silence of the others.
void DialledSession::give_up() {
  server_rejection_ ? reject({Reason::backend_rejected}, *server_rejection_)
                    : reject(plan_.failure());
}

void DialledSession::commit() {
  enter(Phase::committed);
  backend_answered();
  leave_setup();
  ++ticket_.route->accepted;
  ++backend_->accepted;
  backend_->last_good_address = legs_.server.peer;
  trace("backend accepted");
  if (ticket_.led_group) {
    ticket_.led_group->backend = backend_;
    ticket_.led_group->backend_address = legs_.server.peer;
  }
}

void DialledSession::reject(const CloseReason& reason, const cm::PrivateData& data) {
  if (backend_) backend_->end_attempt();
  leave_setup();
  count_rejection(legs_.client.peer, reason);
  if (!accepted_client_first_) return hang_up(data);
  // Linux takes no notice of a disconnect while it awaits an answer, and would wait a minute.
  enter(Phase::declining);
  close_leg(Side::server);
  circuit_.order(worker::Step::decline);
  timer_.after(std::chrono::seconds(1), [this] { hang_up({}); });
}

void DialledSession::hang_up(const cm::PrivateData& data) {
  enter(Phase::over);
  leg_exists_.client = false;
  services_.close_leg(leg_id(Side::client), data);
  close_leg(Side::server);
  finish(/*was_accepted=*/false);
}

void DialledSession::leave_setup() {
  if (std::exchange(in_setup_, false)) --ticket_.route->setting_up;
}

void DialledSession::close_leg(Side side) {
  if (!std::exchange(leg_exists_[side], false)) return;
  services_.close_leg(leg_id(side), refusal_data());
}

void DialledSession::release() {
  if (phase_ == Phase::over) return;
  enter(Phase::over);
  if (ticket_.led_group) ticket_.led_group->backend = nullptr;
  // The QPs stop first, so that nothing is acknowledged to a peer that has been told it is over.
  finish(/*was_accepted=*/true);
  for (const Side side : worker::both_sides) close_leg(side);
}

void DialledSession::end(CloseReason reason) {
  if (phase_ == Phase::over || phase_ == Phase::declining) return;
  if (phase_ != Phase::committed) return reject(reason);
  note(std::move(reason));
  wind_down();
}

void DialledSession::abort(CloseReason reason) {
  if (phase_ == Phase::over) return;
  if (phase_ == Phase::committed) {
    note(std::move(reason));
    return release();
  }
  if (phase_ != Phase::declining) reject(reason);
  if (phase_ == Phase::declining) hang_up({});
}

void DialledSession::on_fault(Side side, CloseReason reason) {
  if (phase_ == Phase::committed) return on_leg_failure(side, std::move(reason));
  if (phase_ == Phase::over) return note(std::move(reason));
  if (accepted_client_first_) return abort(std::move(reason));
  if (!failed_by_relay_[side]) reject({Reason::out_of_resources, reason.detail});
}

void DialledSession::lose_device(const std::string& device) {
  const worker::PerSide<bool> lost{legs_.client.device == device, legs_.server.device == device};
  const CloseReason reason = device_lost(device);
  const bool cannot_go_on = lost.client || (lost.server && accepted_client_first_);
  if ((lost.client && lost.server) || (cannot_go_on && phase_ != Phase::committed)) {
    abort(reason);
  } else if (phase_ == Phase::committed && (lost.client || lost.server)) {
    on_leg_failure(lost.client ? Side::client : Side::server, reason);
  } else if (lost.server && phase_ != Phase::over) {
    abandon_attempt(reason.detail);
  }
}

std::string_view DialledSession::state_name() const {
  switch (phase_) {
    case Phase::waiting: return "waiting";
    case Phase::committed: return committed_state_name();
    case Phase::declining:
    case Phase::over: return "closing";
    default: return "connecting";
  }
}

}  // namespace ibrelay::control
