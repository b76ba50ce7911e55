#include "kinds/sockets/task/rpc_server.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/os/child.hpp"
#include "kinds/sockets/task/rpc.hpp"

namespace ibrelay::kinds::sockets {
namespace {

class RpcServer final : public worker::SocketWorker::Task {
 public:
  RpcServer(worker::SocketWorker& socket_worker, os::Descriptor its_socket, bool is_stream,
            RpcHandler handler)
      : socket(std::move(its_socket)),
        socket_worker_(socket_worker),
        is_stream_(is_stream),
        handler_(std::move(handler)) {}

  bool serve(int /*socket*/, std::uint32_t events) override {
    peer_has_closed_ |= (events & EPOLLRDHUP) != 0;
    std::array<char, max_call_size> bytes;
    const ssize_t size = recv(socket.get(), bytes.data(), bytes.size(), 0);
    if (size < 0 && errno == EAGAIN) return false;
    // An empty datagram also has size zero, so only EPOLLRDHUP shows that a datagram peer has
    // closed.
    const bool has_ended = size < 0 || (size == 0 && (is_stream_ || peer_has_closed_));
    if (!has_ended && take({bytes.data(), static_cast<std::size_t>(size)})) return true;
    // This destroys the server.
    socket_worker_.forget(socket);
    return false;
  }

  const os::Descriptor socket;

 private:
  /// The longest call is a lock request, which has a few names of up to 1 KiB each.
  static constexpr std::size_t max_call_size = 8192;

  /// Answers the calls that `bytes` completes. Returns false if the connection must be closed.
  bool take(std::string_view bytes) {
    if (!is_stream_) {
      answer(bytes);
      return true;
    }
    while (!bytes.empty()) {
      const bool is_complete = calls_.read(bytes);
      if (calls_.is_too_long() || (is_complete && !answer(calls_.message()))) return false;
    }
    return true;
  }

  /// Returns false if the client has left so many replies unread that this one does not fit.
  bool answer(std::string_view message) {
    const std::optional<std::string> reply = handler_(message);
    if (!reply) return true;
    const std::string bytes = is_stream_ ? as_record(*reply) : *reply;
    return send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  worker::SocketWorker& socket_worker_;
  bool is_stream_;
  RpcHandler handler_;
  bool peer_has_closed_ = false;
  RecordReader calls_{max_call_size};
};

}  // namespace

os::Descriptor start_rpc_server(worker::SocketWorker& socket_worker, int type, RpcHandler handler) {
  // SOCK_SEQPACKET stands in for SOCK_DGRAM, because it reports when its other end is closed.
  auto [ours, theirs] =
      os::socket_pair((type == SOCK_STREAM ? SOCK_STREAM : SOCK_SEQPACKET) | SOCK_NONBLOCK);
  const auto server = std::make_shared<RpcServer>(socket_worker, std::move(theirs),
                                                  type == SOCK_STREAM, std::move(handler));
  socket_worker.post([&socket_worker, server] {
    socket_worker.watch(server->socket, EPOLLIN | EPOLLRDHUP, server);
  });
  return std::move(ours);
}

}  // namespace ibrelay::kinds::sockets
