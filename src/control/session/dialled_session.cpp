#include "control/session/dialled_session.hpp"

#include <fmt/format.h>

namespace ibrelay::control {

DialledSession::DialledSession(Origin origin, Ticket ticket, const LegAddresses& client)
    : Session(origin, std::move(ticket)),
      deadline_(now() + settings().connect_timeout),
      source_(settings(), client.peer) {
  legs_.client = client;
  limit_whole_connect();
  trace("client admitted");
}

void DialledSession::dial_backends(const std::string& subsystem) {
  plan_ = DialPlan(ticket_, client_host(), source_, now(), subsystem);
  if (plan_.all_draining) return reject({Reason::draining});
  if (plan_.awaits_names && plan_.empty() && now() < deadline_) {
    return timer_.at(std::min(now() + std::chrono::milliseconds(20), deadline_),
                     [this, subsystem] { dial_backends(subsystem); });
  }
  dial_next();
}

void DialledSession::dial_next() {
  if (plan_.empty() || now() >= deadline_) return give_up();
  const DialPlan::Target target = plan_.take();
  use_backend(target.backend);
  legs_.server = {.peer = target.address, .device = legs_.server.device};
  if (std::optional<CloseReason> failure = check_target(target.address)) {
    plan_.note_failure(std::move(*failure));
    return dial_next();
  }
  dial(target.address);
}

std::optional<CloseReason> DialledSession::check_target(const Address& target) const {
  // The configuration's own check for loops cannot see where a name will lead.
  if (target != legs_.client.local) return std::nullopt;
  return CloseReason{Reason::backend_unreachable,
                     target.to_string() + " is this route's own listener; correct `to`"};
}

os::TimePoint DialledSession::limit_attempt(os::Duration resend_interval) {
  const os::TimePoint attempt_deadline = plan_.attempt_deadline(now(), deadline_, resend_interval);
  backend_->note_attempt(attempt_deadline);
  // If the client spent most of its time waiting for the relay, a timeout is not the backend's
  // fault.
  const bool is_fair =
      attempt_deadline - now() >=
      std::min<os::Duration>(std::chrono::seconds(1), settings().connect_timeout / 10);
  timer_.at(attempt_deadline, [this, is_fair] {
    const std::string why = "no answer within its share of connect_timeout";
    is_fair ? attempt_failed(why) : abandon_attempt(why);
  });
  return attempt_deadline;
}

void DialledSession::limit_whole_connect() {
  timer_.at(deadline_, [this] { reject(relay_was_busy()); });
}

void DialledSession::backend_accepted() {
  backend_->last_good_address = legs_.server.peer;
  backend_answered();
}

void DialledSession::attempt_failed(const std::string& why) {
  // A backend that has a name is down only once all its addresses have failed.
  if (!plan_.has_more_of(*backend_)) backend_failed(why);
  abandon_attempt(why);
}

void DialledSession::abandon_attempt(const std::string& why, os::Duration pause) {
  backend_->end_attempt();
  plan_.note_unreachable(legs_.server.peer, why);
  if (plan_.empty()) return give_up();
  timer_.at(deadline_, [this] { give_up(); });
  trace("attempt abandoned");
  cancel_attempt([this, pause] {
    if (pause == os::Duration::zero()) return dial_next();
    timer_.at(std::min(now() + pause, deadline_), [this] { dial_next(); });
  });
}

void DialledSession::retry_attempt(const std::string& why, os::Duration pause) {
  plan_.put_back({backend_, legs_.server.peer});
  abandon_attempt(why, pause);
}

bool DialledSession::try_other_port(int error) {
  if (!source_.is_privileged() || (error != EADDRINUSE && error != EACCES)) return false;
  source_.try_next_port(error);
  if (!source_.is_privileged()) warn_once(explain_ordinary_port(error));
  return true;
}

void DialledSession::source_failed(const std::string& why) {
  // A source that a rule gives to this one client says nothing about the backend.
  if (!source_.mapped()) return attempt_failed(why);
  reject({Reason::backend_unreachable,
          fmt::format("cannot connect from this client's source {}; add that address to the port "
                      "that reaches the backend ({})",
                      source_.mapped()->host(), why)});
}

}  // namespace ibrelay::control
