#pragma once

#include <cerrno>
#include <deque>
#include <optional>

#include "base/os/socket.hpp"
#include "cm/service.hpp"

namespace ibrelay::cm {

/// One end of a SOCK_SEQPACKET socket, with one message in each packet. It never blocks and never
/// drops: messages for which the socket has no room wait in a queue.
template <typename Sent, typename Received>
class Channel {
 public:
  explicit Channel(os::Descriptor socket) : socket_(std::move(socket)) {}

  void send(const Sent& message, os::SharedSocket attachment = nullptr) {
    unsent_.push_back({message, std::move(attachment)});
    flush();
  }

  std::optional<Received> receive() {
    flush();
    Received message;
    const ssize_t size =
        os::receive_packet(fd(), std::as_writable_bytes(std::span(&message, 1)), attachment_);
    if (size == sizeof(message)) return message;
    ended_ |= size >= 0 || (errno != EAGAIN && errno != EINTR);
    return std::nullopt;
  }

  /// Returns the socket that came with the last message, or null.
  os::SharedSocket take_attachment() {
    return attachment_ ? std::make_shared<const os::Descriptor>(std::move(attachment_)) : nullptr;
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
  struct Packet {
    Sent message;
    os::SharedSocket attachment;
  };

  void flush() {
    const os::Descriptor none;
    for (; !unsent_.empty(); unsent_.pop_front()) {
      const Packet& next = unsent_.front();
      const auto bytes = std::as_bytes(std::span(&next.message, 1));
      if (!os::send_packet(fd(), bytes, next.attachment ? *next.attachment : none)) return;
    }
  }

  os::Descriptor socket_;
  std::deque<Packet> unsent_;
  os::Descriptor attachment_;
  bool ended_ = false;
};

}  // namespace ibrelay::cm
