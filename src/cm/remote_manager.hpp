#pragma once

#include <stdexcept>

#include "cm/channel.hpp"
#include "cm/link.hpp"

namespace ibrelay::cm {

/// An engine's link to the connection manager in its supervisor.
class RemoteManager final : public Link {
 public:
  /// `known_commands` is how many kinds of Command the supervisor knows. It is sent no others.
  RemoteManager(os::Descriptor socket, const os::Clock& clock,
                std::size_t known_commands = std::variant_size_v<Command>)
      : channel_(std::move(socket)), clock_(clock), known_commands_(known_commands) {
    send(Hello{std::variant_size_v<Event>});
  }

  void send(const Command& command) override {
    if (command.index() < known_commands_) channel_.send(command);
  }
  /// The next event. Throws once the supervisor has gone, for the kernel has then disconnected
  /// every peer.
  std::optional<Event> receive() override {
    std::optional<Event> event = channel_.receive();
    if (channel_.has_ended()) {
      throw std::runtime_error("the supervisor has gone; messages in flight are lost");
    }
    return event;
  }
  [[nodiscard]] int fd() const override { return channel_.fd(); }
  [[nodiscard]] os::TimePoint due() const override { return channel_.due(clock_.now()); }

 private:
  Channel<Command, Event> channel_;
  const os::Clock& clock_;
  std::size_t known_commands_;
};

}  // namespace ibrelay::cm
