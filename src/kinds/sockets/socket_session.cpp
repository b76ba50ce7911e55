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
    : DialledSession(origin, std::move(ticket), client),
      socket_worker_(services_.socket_worker()),
      type_(type) {}

void SocketSession::start() {
  const std::shared_ptr<control::Backend> client = client_to_call(route(), legs_.client);
  const bool with_locks = client || may_lock(settings(), client_host());
  if (RpcHandler handler = own_handler_for(settings(), legs_.client.local, with_locks)) {
    return answer_with(std::move(handler));
  }
  if (client) {
    // This is a server's callback to a client, and the route's source rules apply only towards
    // servers.
    source_ = control::SourceChoice({.kind = settings().kind}, legs_.client.peer);
    plan_.put_back({client, client->addresses.front()});
    return dial_next();
  }
  dial_backends();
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
    open(start_rpc_server(socket_worker_, type_, std::move(handler)));
  } catch (const Error& error) {
    reject({Reason::out_of_resources, error.what()});
  }
}

void SocketSession::dial(const Address& target) {
  program_to_look_up_ = settings_of(settings()).program;
  connect_to(target);
}

void SocketSession::connect_to(const Address& target) {
  legs_.server = {.peer = target};
  try {
    if (const int code = start_connect(target)) {
      return attempt_failed(std::generic_category().message(code));
    }
    trace("connecting to backend");
    services_.runtime.watches.add_for_writing(attempt_.get(), [this] { on_connect_ended(); });
    limit_attempt();
  } catch (const Error& error) {
    if (error.code() != EADDRNOTAVAIL) return reject({Reason::out_of_resources, error.what()});
    if (source_.mapped()) return source_failed(error.what());
    source_failed(fmt::format(
        "cannot connect from source {}; add that address to the port that reaches the backend",
        backend_->source().host()));
  }
}

int SocketSession::start_connect(const Address& target) {
  for (;;) {
    attempt_ = os::open_socket(target.family(), type_);
    mark(attempt_, target.family());
    const bool privileged = source_.is_privileged();
    if (type_ == SOCK_STREAM) {
      // Either option defers the check for a port conflict to connect(), so that closed connections
      // and those to other servers do not use up source ports.
      os::set_option(attempt_, privileged ? SOL_SOCKET : IPPROTO_IP,
                     privileged ? SO_REUSEADDR : IP_BIND_ADDRESS_NO_PORT, 1);
    }
    try {
      const Address source = source_.towards(target, backend_->source());
      if (source.family() != AF_UNSPEC) os::bind_socket(attempt_, source);
    } catch (const Error& error) {
      if (!try_other_port(error.code())) throw;
      continue;
    }
    if (connect(attempt_.get(), target.get(), os::length_of(target)) == 0) return 0;
    if (errno != EADDRNOTAVAIL || !privileged) return errno == EINPROGRESS ? 0 : errno;
    try_other_port(EADDRINUSE);
  }
}

control::Counts SocketSession::read_counts(const Counters& counters) {
  // The socket worker moves on between these reads, and no more may seem confirmed than received.
  const std::uint64_t confirmed = counters.forwarded.get();
  return {.received = std::max(counters.received.get(), confirmed),
          .bytes = counters.bytes.get(),
          .confirmed = confirmed,
          .window_full = counters.blocked.get()};
}

void SocketSession::mark(const os::Descriptor& socket, int family) const {
  if (const std::optional<std::uint8_t> type = settings().type_of_service) {
    os::set_option(socket, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   family == AF_INET ? IP_TOS : IPV6_TCLASS, *type);
  }
}

void SocketSession::on_connect_ended() {
  if (!os::has_connected(attempt_)) {
    // If there is no error either, the event was for an earlier socket with this descriptor.
    if (const int code = os::take_error(attempt_))
      attempt_failed(std::generic_category().message(code));
    return;
  }
  services_.runtime.watches.remove(attempt_.get());
  if (program_to_look_up_ != nullptr)
    return look_up_port(*std::exchange(program_to_look_up_, nullptr));
  backend_->end_attempt();
  legs_.server.local = os::local_address(attempt_);
  open(std::move(attempt_));
}

void SocketSession::look_up_port(const RpcProgram& program) {
  lookup_.emplace(services_, std::move(attempt_), type_, program,
                  [this](std::uint16_t port, const std::string& failure) {
                    lookup_.reset();
                    if (port == 0) return attempt_failed(failure);
                    const Address target = legs_.server.peer.with_port(port);
                    const std::optional<CloseReason> loop = check_target(target);
                    loop ? abandon_attempt(loop->detail) : connect_to(target);
                  });
}

void SocketSession::open(os::Descriptor server) {
  timer_.cancel();
  try {
    start_forwarding(std::move(server));
  } catch (const Error& error) {
    return reject({Reason::out_of_resources, error.what()});
  }
  enter(State::open);
}

void SocketSession::cancel_attempt(std::function<void()> then) {
  if (attempt_) services_.runtime.watches.remove(attempt_.get());
  attempt_ = {};
  lookup_.reset();
  then();
}

void SocketSession::end(CloseReason reason) {
  if (!was_accepted()) return abort(std::move(reason));
  if (state() != State::open) return;
  enter(State::draining);
  note(std::move(reason));
  drain();
}

void SocketSession::tear_down() {
  if (!was_accepted()) {
    if (backend_) backend_->end_attempt();
    refuse_client();
    return cancel_attempt([this] { finish(); });
  }
  stop_forwarding();
  // This report comes after all of the task's, so the session outlives every report that refers to
  // it.
  socket_worker_.post([this, &socket_worker = socket_worker_] {
    socket_worker.report([this] {
      on_released();
      finish();
    });
  });
}

}  // namespace ibrelay::kinds::sockets
