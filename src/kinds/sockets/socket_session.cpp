#include "kinds/sockets/socket_session.hpp"

#include <fmt/core.h>

#include <system_error>

#include "base/os/socket.hpp"
#include "kinds/sockets/callbacks.hpp"
#include "kinds/sockets/nfs3.hpp"
#include "kinds/sockets/settings.hpp"

namespace ibrelay::kinds::sockets {

using control::CloseReason;
using control::Reason;

SocketSession::SocketSession(const Origin& origin, control::Ticket ticket,
                             const control::LegAddresses& client, int type)
    : Session(origin, std::move(ticket)),
      forwarder_(Forwarder::of(services_)),
      type_(type),
      deadline_(now() + settings().connect_timeout),
      source_(settings(), client.peer) {
  legs_.client = client;
  trace("client admitted");
}

void SocketSession::begin() {
  const std::shared_ptr<control::Backend> client = client_to_call(route(), legs_.client);
  const bool with_locks = client || may_lock(settings(), client_host());
  if (RpcHandler handler = own_handler_for(settings(), legs_.client.local, with_locks)) {
    return answer_with(std::move(handler));
  }
  if (client) {
    // The route's source rules are for the other direction.
    source_ = control::SourceChoice({.kind = settings().kind}, legs_.client.peer);
    plan_.put_back({client, client->addresses.front()});
    return dial_next();
  }
  plan_ = control::DialPlan(ticket_, client_host(), source_, now());
  if (plan_.all_draining) return reject({Reason::draining});
  if (plan_.awaits_names && plan_.empty() && now() < deadline_) {
    return timer_.at(std::min(now() + std::chrono::milliseconds(20), deadline_),
                     [this] { begin(); });
  }
  dial_next();
}

void SocketSession::answer_with(RpcHandler handler) {
  if (settings_of(settings()).program == &lockd_program) {
    warn_once(
        "a client was refused NFSv3 locks, since it has no source address of its own; map clients "
        "one to one with source, or mount with NFS 4.1");
  }
  use_backend(std::make_shared<control::Backend>(config::Backend{"relay"}));
  legs_.server = {.peer = legs_.client.local};
  try {
    open(start_rpc_server(forwarder_, type_, std::move(handler)));
  } catch (const Error& error) {
    reject({Reason::out_of_resources, error.what()});
  }
}

void SocketSession::dial_next() {
  if (plan_.empty() || now() >= deadline_) return reject(plan_.failure());
  const control::DialPlan::Target target = plan_.take();
  use_backend(target.backend);
  sought_ = settings_of(settings()).program;
  connect_to(target.address);
}

void SocketSession::connect_to(const Address& target) {
  legs_.server = {.peer = target};
  if (target == legs_.client.local) {
    // The configuration's check cannot see where a name will lead.
    return attempt_failed("it is this route's own listener; correct `to`");
  }
  try {
    if (const int code = dial(target)) {
      return attempt_failed(std::generic_category().message(code));
    }
    await_connect();
  } catch (const Error& error) {
    if (error.code() != EADDRNOTAVAIL) return reject({Reason::out_of_resources, error.what()});
    const Address source = source_.towards(target, backend_->source());
    const std::string why = fmt::format(
        "cannot connect from source {}; add that address to the port that reaches the backend",
        source.host());
    // What is wrong with one client's own source says nothing of the backend.
    source_.mapped() ? reject({Reason::backend_unreachable, why}) : attempt_failed(why);
  }
}

int SocketSession::dial(const Address& target) {
  for (;;) {
    attempt_ = os::open_socket(target.family(), type_);
    mark(attempt_, target.family());
    const bool privileged = source_.is_privileged();
    if (type_ == SOCK_STREAM) {
      // Either leaves it to connect() to find the port taken, so that closed connections and those
      // to other servers use up none.
      os::set_option(attempt_, privileged ? SOL_SOCKET : IPPROTO_IP,
                     privileged ? SO_REUSEADDR : IP_BIND_ADDRESS_NO_PORT, 1);
    }
    try {
      const Address source = source_.towards(target, backend_->source());
      if (source.family() != AF_UNSPEC) os::bind_socket(attempt_, source);
    } catch (const Error& error) {
      if (!privileged || (error.code() != EADDRINUSE && error.code() != EACCES)) throw;
      pass_over_port(error.code());
      continue;
    }
    if (connect(attempt_.get(), target.get(), os::length_of(target)) == 0) return 0;
    if (errno != EADDRNOTAVAIL || !privileged) return errno == EINPROGRESS ? 0 : errno;
    pass_over_port(EADDRINUSE);
  }
}

void SocketSession::pass_over_port(int error) {
  source_.pass_over_port(error);
  if (!source_.is_privileged()) warn_once(control::explain_ordinary_port(error));
}

void SocketSession::mark(const os::Descriptor& socket, int family) const {
  if (const std::optional<std::uint8_t> type = settings().type_of_service) {
    os::set_option(socket, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   family == AF_INET ? IP_TOS : IPV6_TCLASS, *type);
  }
}

void SocketSession::await_connect() {
  trace("connecting to backend");
  services_.watches.add_for_writing(attempt_.get(), [this] { on_connect_ended(); });
  const os::TimePoint share_ends = plan_.share_ends(now(), deadline_);
  backend_->note_attempt(share_ends);
  timer_.at(share_ends,
            [this] { attempt_failed("no answer within its share of connect_timeout"); });
}

void SocketSession::on_connect_ended() {
  if (!os::has_connected(attempt_)) {
    // With no error, the event was for an earlier socket of this number.
    if (const int code = os::take_error(attempt_))
      attempt_failed(std::generic_category().message(code));
    return;
  }
  services_.watches.remove(attempt_.get());
  if (sought_ != nullptr) return look_up_port(*std::exchange(sought_, nullptr));
  timer_.cancel();
  backend_->end_attempt();
  legs_.server.local = os::local_address(attempt_);
  open(std::move(attempt_));
}

void SocketSession::look_up_port(const RpcProgram& program) {
  lookup_.emplace(services_, std::move(attempt_), type_, program,
                  [this](std::uint16_t port, const std::string& failure) {
                    lookup_.reset();
                    port != 0 ? connect_to(legs_.server.peer.with_port(port))
                              : attempt_failed(failure);
                  });
}

void SocketSession::open(os::Descriptor server) {
  try {
    start_forwarding(std::move(server));
  } catch (const Error& error) {
    return reject({Reason::out_of_resources, error.what()});
  }
  phase_ = Phase::open;
  ++ticket_.route->accepted;
  ++backend_->accepted;
}

void SocketSession::attempt_failed(const std::string& why) {
  drop_attempt();
  // A name's other addresses may yet work.
  if (!plan_.has_more_of(*backend_)) backend_failed(why);
  plan_.note_unreachable(legs_.server.peer, why);
  dial_next();
}

void SocketSession::drop_attempt() {
  if (attempt_) services_.watches.remove(attempt_.get());
  attempt_ = {};
  lookup_.reset();
  if (backend_) backend_->end_attempt();
}

void SocketSession::server_answered() {
  backend_->last_good_address = legs_.server.peer;
  backend_answered();
}

void SocketSession::reject(const CloseReason& reason) {
  phase_ = Phase::over;
  drop_attempt();
  turn_away();
  count_rejection(legs_.client.peer, reason);
  finish(/*was_accepted=*/false);
}

void SocketSession::end(CloseReason reason) {
  if (phase_ == Phase::connecting) return reject(reason);
  if (phase_ != Phase::open) return;
  phase_ = Phase::closing;
  note(std::move(reason));
  wind_down();
}

void SocketSession::abort(CloseReason reason) {
  if (phase_ == Phase::connecting) return reject(reason);
  if (phase_ == Phase::over) return;
  note(std::move(reason));
  release();
}

void SocketSession::release() {
  if (!is_forwarding()) return;
  phase_ = Phase::over;
  timer_.cancel();
  stop_forwarding();
  // This report is the last, so the session outlasts all that mention it.
  forwarder_.post([this, &forwarder = forwarder_] {
    forwarder.report([this] {
      on_released();
      finish(/*was_accepted=*/true);
    });
  });
}

std::string_view SocketSession::state_name() const {
  if (phase_ == Phase::connecting) return "connecting";
  return phase_ == Phase::open ? "open" : "closing";
}

}  // namespace ibrelay::kinds::sockets
