#include "kinds/sockets/tcp_acceptor.hpp"

#include "base/os/socket.hpp"
#include "kinds/sockets/callbacks.hpp"
#include "kinds/sockets/nfs3.hpp"
#include "kinds/sockets/tcp_connection.hpp"

namespace ibrelay::kinds::sockets {

TcpAcceptor::TcpAcceptor(const control::AcceptorOrigin& origin)
    : services_(origin.services),
      point_(origin.point),
      socket_(origin.socket),
      resume_(services_.runtime.timers) {
  // The socket worker starts now, so that a failure to start it does not wait for the first client.
  static_cast<void>(services_.socket_worker());
  watch();
}

TcpAcceptor::~TcpAcceptor() {
  if (socket_) services_.runtime.watches.remove(socket_->get());
}

void TcpAcceptor::close(std::function<void()> then) {
  services_.runtime.watches.remove(socket_->get());
  socket_.reset();
  then();
}

void TcpAcceptor::watch() {
  services_.runtime.watches.add(socket_->get(), [this] { accept_some(); });
}

void TcpAcceptor::accept_some() {
  constexpr int most_at_once = 64;
  for (int count = 0; count < most_at_once; ++count) {
    Address peer;
    socklen_t length = sizeof(sockaddr_storage);
    const int socket = accept4(socket_->get(), peer.get(), &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
      admit(os::Descriptor(socket, "accept4"), peer);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      return pause(errno);
    }
  }
}

/// Stops accepting for a moment. The client that could not be accepted stays in the kernel's queue,
/// and would otherwise wake the loop continuously.
void TcpAcceptor::pause(int error) {
  services_.runtime.events.warning("cannot accept", {{"address", point_.address.to_string()},
                                                     {"detail", Error("accept4", error).what()}});
  services_.runtime.watches.remove(socket_->get());
  resume_.after(std::chrono::milliseconds(100), [this] { watch(); });
}

void TcpAcceptor::admit(os::Descriptor socket, const Address& peer) {
  // A rejected client gets a reset, because it could take a FIN for an empty answer.
  os::reset_on_close(socket, true);
  const control::LegAddresses caller{peer, os::local_address(socket)};
  const std::shared_ptr<control::Route> route =
      route_for(services_.sessions.routes(), point_, caller);
  if (!route) return;
  start_session(services_, route, caller,
                [&](const control::SessionOrigin& origin, control::Ticket ticket) {
                  return std::make_unique<TcpConnection>(
                      origin, std::move(ticket), caller,
                      std::make_shared<const os::Descriptor>(std::move(socket)));
                });
}

}  // namespace ibrelay::kinds::sockets
