#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <deque>
#include <optional>

#include "os/clock.hpp"
#include "os/descriptor.hpp"

namespace ibrelay::cm {

/// One end of a SOCK_SEQPACKET socket, with one message in each packet. It never blocks and never
/// drops: messages for which the socket has no room wait in a queue.
template <typename Sent, typename Received>
class Channel {
 public:
  explicit Channel(os::Descriptor socket) : socket_(std::move(socket)) {}

  void send(const Sent& message) {
    unsent_.push_back(message);
    flush();
  }

  std::optional<Received> receive() {
    flush();
    Received message;
    const ssize_t size = recv(fd(), &message, sizeof(message), MSG_DONTWAIT | MSG_TRUNC);
    if (size == sizeof(message)) return message;
    ended_ |= size >= 0 || (errno != EAGAIN && errno != EINTR);
    return std::nullopt;
  }

  /// Whether receive() has found that the other end is gone.
  [[nodiscard]] bool has_ended() const { return ended_; }
  [[nodiscard]] std::size_t backlog() const { return unsent_.size(); }

  /// Call receive() when the descriptor is readable, or at this time.
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] os::TimePoint due(os::TimePoint now) const {
    return unsent_.empty() ? os::never : now + std::chrono::milliseconds(2);
  }

 private:
  void flush() {
    while (!unsent_.empty() &&
           ::send(fd(), &unsent_.front(), sizeof(Sent), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) {
      unsent_.pop_front();
    }
  }

  os::Descriptor socket_;
  std::deque<Sent> unsent_;
  bool ended_ = false;
};

}  // namespace ibrelay::cm
