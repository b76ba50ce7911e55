#pragma once

#include "cm/channel.hpp"
#include "cm/link.hpp"
#include "cm/socket_listeners.hpp"

namespace ibrelay::cm {

/// An engine's link to the connection manager in its supervisor.
class RemoteManager final : public Link {
 public:
  /// `known_commands` is how many kinds of Command the supervisor knows. It is sent no others.
  RemoteManager(os::Descriptor socket, const os::Clock& clock,
                std::size_t known_commands = std::variant_size_v<Command>);

  void send(const Command& command) override;
  /// The next event. Throws once the supervisor has gone, for the kernel has then disconnected
  /// every peer.
  std::optional<Event> receive() override;
  SharedSocket socket_at(const ListenPoint& point) override;
  [[nodiscard]] int fd() const override { return channel_.fd(); }
  [[nodiscard]] os::TimePoint due() const override {
    return own_events_.empty() ? channel_.due(clock_.now()) : os::at_once;
  }

 private:
  [[nodiscard]] bool supervisor_holds_sockets() const {
    return Command(ListenOnSocket{}).index() < known_commands_;
  }

  Channel<Command, Event> channel_;
  const os::Clock& clock_;
  std::size_t known_commands_;
  /// Under a supervisor that knows nothing of sockets, each engine binds its own beside the last
  /// engine's.
  std::deque<Event> own_events_;
  SocketListeners own_sockets_{own_events_, /*shared=*/true};
};

}  // namespace ibrelay::cm
