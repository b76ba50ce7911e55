#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "ibrelay/address.hpp"
#include "ibrelay/descriptor.hpp"

namespace lab {

/// The TCP connection over which two programs swap QP numbers and keys.
class Rendezvous {
 public:
  /// Connects to `server`, or if that is null waits for a client.
  Rendezvous(const char* server, std::uint16_t port)
      : socket_(::socket(AF_INET, SOCK_STREAM, 0), "socket") {
    const auto address =
        ibrelay::Address::resolve(server != nullptr ? server : "0.0.0.0", port).front();
    const int on = 1;
    if (server != nullptr) {
      check(::connect(socket_.get(), address.get(), sizeof(sockaddr_in)) == 0, "connect");
    } else {
      setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
      check(::bind(socket_.get(), address.get(), sizeof(sockaddr_in)) == 0 &&
                ::listen(socket_.get(), 1) == 0,
            "bind");
      socket_ = ibrelay::Descriptor(::accept(socket_.get(), nullptr, nullptr), "accept");
    }
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }

  /// Gives the peer a value, and returns its own. So it also waits for the peer.
  template <typename Value>
  Value trade(Value value) const {
    check(::send(socket_.get(), &value, sizeof(value), MSG_NOSIGNAL) == sizeof(value), "send");
    errno = ECONNRESET;
    check(::recv(socket_.get(), &value, sizeof(value), MSG_WAITALL) == sizeof(value), "recv");
    return value;
  }
  void meet() const { trade('.'); }

 private:
  static void check(bool succeeded, const char* call) {
    if (!succeeded) throw ibrelay::Error(call, errno);
  }

  ibrelay::Descriptor socket_;
};

}  // namespace lab
