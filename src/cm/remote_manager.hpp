#pragma once

#include "cm/channel.hpp"
#include "cm/service.hpp"

namespace ibrelay::cm {

/// An engine's link to the connection manager in its supervisor.
class RemoteManager final : public Service {
 public:
  RemoteManager(os::Descriptor socket, const os::Clock& clock, SessionIds ids = {})
      : Service(std::move(ids)), channel_(std::move(socket)), clock_(clock) {}

  void send(const Command& command) override { channel_.send(command); }
  /// Returns the next event. Throws once the supervisor has exited, because the kernel has then
  /// disconnected every peer.
  std::optional<Event> receive() override {
    std::optional<Event> event = channel_.receive();
    if (channel_.has_ended()) {
      throw std::runtime_error("the supervisor has gone; messages in flight are lost");
    }
    return event;
  }
  os::SharedSocket socket_at(const ListenPoint& /*point*/) override {
    return channel_.take_attachment();
  }
  [[nodiscard]] int fd() const override { return channel_.fd(); }
  [[nodiscard]] os::TimePoint due() const override { return channel_.due(clock_.now()); }

 private:
  Channel<Command, Event> channel_;
  const os::Clock& clock_;
};

}  // namespace ibrelay::cm
