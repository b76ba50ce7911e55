#include "control/session/cm_session.hpp"

#include <fmt/format.h>

#include "control/session/private_data.hpp"
#include "control/session/qp_states.hpp"

namespace ibrelay::control {

using worker::Side;

CmSession::CmSession(Origin origin, Ticket ticket, const cm::Requested& request)
    : DialledSession(origin, std::move(ticket),
                     {request.peer, request.local, request.port.device.str()}),
      request_(request) {}

void CmSession::start() {
  in_setup_ = true;
  ++ticket_.route->setting_up;
  dial_backends();
}

void CmSession::leave_setup() {
  if (std::exchange(in_setup_, false)) --ticket_.route->setting_up;
}

std::optional<CloseReason> CmSession::check_target(const Address& target) const {
  if (std::optional<CloseReason> failure = DialledSession::check_target(target)) return failure;
  const std::size_t room = connect_data_room(request_.point.transport, target);
  if (!fit_into(ticket_.private_data, room)) {
    return CloseReason{
        Reason::private_data_too_long,
        fmt::format("an IP backend takes {} bytes of it; give the backend a GID", room)};
  }
  if (target.family() == AF_IB && !suits_native_request(ticket_.private_data)) {
    return CloseReason{Reason::private_data_unsupported,
                       "a request to a GID cannot carry its first two bytes; give the backend an "
                       "IP address"};
  }
  return std::nullopt;
}

void CmSession::dial(const Address& target) {
  ++attempt_;
  trace("resolving backend");
  leg_exists_.server = true;
  peer_ece_.server.reset();
  const os::TimePoint attempt_deadline = limit_attempt();

  // On the cm id, the type of service also goes in the request, and so into the server's QP.
  std::optional<std::uint8_t> type_of_service = settings().type_of_service;
  if (const std::uint8_t own = client_path().grh.traffic_class; !type_of_service && own != 0) {
    type_of_service = own;
  }
  services_.cm.send(
      cm::Resolve{leg_id(Side::server), request_.point.transport,
                  source_.towards(target, backend_->source()), target, type_of_service,
                  std::chrono::ceil<std::chrono::milliseconds>(attempt_deadline - now())});
}

void CmSession::on(const cm::Event& event) {
  const std::uint32_t attempt = cm::leg_of(event).value_or(cm::LegId()).attempt;
  const Side side = attempt == 0 ? Side::client : Side::server;
  if (!leg_exists_[side] || attempt != leg_id(side).attempt) return;

  if (const auto* offer = std::get_if<cm::PeerEce>(&event)) {
    peer_ece_[side] = offer->ece;
  } else if (was_accepted()) {
    on_leg_event(side, event);
  } else if (side == Side::client) {
    on_early_client_event(event);
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    on_failure(*failed);
  } else if (const auto* rejected = std::get_if<cm::Rejected>(&event)) {
    on_rejection(rejected->data);
  } else if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    backend_->note_path(name_of(resolved->port));
    limit_whole_connect();
    legs_.server.local = resolved->local;
    resend_interval_ = resolved->path.resend_interval;
    on_resolved(*resolved);
  } else {
    on_answer(event);
  }
}

void CmSession::on_failure(const cm::Failed& failed) {
  const int code = failed.failure.code;
  const std::string why = failed.failure.text.str();
  if (failed.at_source && try_other_port(code)) return retry_attempt(why);
  if (failed.at_source && source_.mapped()) return source_failed(why);
  if (code == ENETDOWN) {
    backend_->path.is_stale = true;
    return abandon_attempt(why);
  }
  if (code != ESTALE) return attempt_failed(why);

  // The backend still has a connection from an earlier QP of this number. Rejecting ours makes it
  // end that one, so it is healthy and will soon accept.
  constexpr std::uint32_t most_retries = 4;
  if (stale_rejections_ == most_retries) return abandon_attempt(why);
  retry_attempt(why, std::chrono::milliseconds(10 << 2 * stale_rejections_++));
}

/// A rejection that gives no reason, or only a lack of resources, may not hold at another backend.
void CmSession::on_rejection(const cm::PrivateData& data) {
  server_rejection_ = data;
  if (!is_blank(data.bytes()) && !is_padded_copy(data, refusal_data())) {
    backend_answered();
    return give_up();
  }
  // Linux also answers in this way when the port has a listener, but only of another address
  // family, so a name's other addresses may yet work.
  const std::string why = "it rejected the connect as an overloaded server does";
  kind_of(settings()).servers_explain_rejections(settings()) ? attempt_failed(why)
                                                             : abandon_attempt(why);
}

/// If any backend sent a rejection, the client gets that, since it says more than a timeout does.
void CmSession::give_up() {
  reject(server_rejection_ ? CloseReason{Reason::backend_rejected} : plan_.failure());
}

void CmSession::on_resolved(const cm::Resolved& server) {
  legs_.server.device = server.port.device.str();
  failed_by_relay_ = {};
  build_circuit([&] { return make_circuit(server); }, [this] { on_built(); });
}

void CmSession::connect() {
  limit_attempt(resend_interval_);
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

void CmSession::offer_ece(Side side) {
  if (const std::optional<ibv_ece> ece = ece_of(circuit_.running()->qp(side))) {
    services_.cm.send(cm::LocalEce{leg_id(side), *ece});
  }
}

void CmSession::ready_qp(Side side, const cm::Transitions& transitions,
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

/// The next backend may be on another device, so nothing of the circuit can be kept.
void CmSession::cancel_attempt(std::function<void()> then) {
  close_leg(Side::server);
  legs_.server.device.clear();
  failed_by_relay_ = {true, true};
  circuit_.retire(std::move(then));
}

void CmSession::commit(State next) {
  enter(next);
  backend_accepted();
  leave_setup();
  trace("backend accepted");
  if (ticket_.led_group) {
    ticket_.led_group->backend = backend_;
    ticket_.led_group->backend_address = legs_.server.peer;
  }
}

void CmSession::close_leg(Side side) {
  if (!std::exchange(leg_exists_[side], false)) return;
  const bool passes_on = side == Side::client && close_reason().code == Reason::backend_rejected;
  services_.cm.close_leg(leg_id(side),
                         passes_on ? server_rejection_.value_or(refusal_data()) : refusal_data());
}

void CmSession::tear_down() {
  if (backend_ && !was_accepted()) backend_->end_attempt();
  leave_setup();
  if (ticket_.led_group) ticket_.led_group->backend = nullptr;
  // The QPs stop first, so that they acknowledge nothing after a peer has been disconnected.
  finish();
  for (const Side side : worker::both_sides) close_leg(side);
}

void CmSession::end(CloseReason reason) {
  if (state() <= State::connecting) return reject(std::move(reason));
  if (!is_live()) return;
  note(std::move(reason));
  drain();
}

void CmSession::on_fault(Side side, CloseReason reason) {
  if (is_live()) return on_leg_failure(side, std::move(reason));
  if (state() == State::closed) return note(std::move(reason));
  if (!failed_by_relay_[side]) abort({Reason::out_of_resources, reason.detail});
}

void CmSession::lose_device(const std::string& device) {
  const worker::PerSide<bool> lost{legs_.client.device == device, legs_.server.device == device};
  if (state() == State::closed || (!lost.client && !lost.server)) return;
  const CloseReason reason = device_lost(device);
  if (lost.client && (lost.server || !was_accepted())) return abort(reason);
  if (!was_accepted()) return abandon_attempt(reason.detail);
  on_leg_failure(lost.client ? Side::client : Side::server, reason);
}

}  // namespace ibrelay::control
