#include "cm/remote_manager.hpp"

#include <stdexcept>

namespace ibrelay::cm {

RemoteManager::RemoteManager(os::Descriptor socket, const os::Clock& clock,
                             std::size_t known_commands)
    : channel_(std::move(socket)), clock_(clock), known_commands_(known_commands) {
  send(Hello{std::variant_size_v<Event>});
}

void RemoteManager::send(const Command& command) {
  if (!supervisor_holds_sockets()) {
    if (const auto* listen = std::get_if<ListenOnSocket>(&command)) {
      return own_sockets_.open(listen->point);
    }
    const auto* unlisten = std::get_if<Unlisten>(&command);
    if (unlisten != nullptr && is_socket(unlisten->point.transport)) {
      return own_sockets_.close(unlisten->point);
    }
  }
  if (command.index() < known_commands_) channel_.send(command);
}

std::optional<Event> RemoteManager::receive() {
  if (!own_events_.empty()) {
    const Event own = own_events_.front();
    own_events_.pop_front();
    return own;
  }
  std::optional<Event> event = channel_.receive();
  if (channel_.has_ended()) {
    throw std::runtime_error("the supervisor has gone; messages in flight are lost");
  }
  return event;
}

SharedSocket RemoteManager::socket_at(const ListenPoint& point) {
  return supervisor_holds_sockets() ? channel_.take_attachment() : own_sockets_.at(point);
}

}  // namespace ibrelay::cm
