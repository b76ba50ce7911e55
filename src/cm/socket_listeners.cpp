#include "cm/socket_listeners.hpp"

#include "base/os/socket.hpp"
#include "cm/ids.hpp"

namespace ibrelay::cm {

void SocketListeners::open(const ListenPoint& point) {
  try {
    if (!sockets_.contains(point)) {
      const int type = point.transport == Transport::tcp ? SOCK_STREAM : SOCK_DGRAM;
      sockets_.emplace(
          point, std::make_shared<const os::Descriptor>(os::listening_socket(point.address, type)));
    }
    events_.emplace_back(SocketOffered{point});
    events_.emplace_back(Listening{point});
  } catch (const Error& error) {
    events_.emplace_back(NotListening{point, failure_of(error)});
  }
}

os::SharedSocket SocketListeners::at(const ListenPoint& point) const {
  const auto found = sockets_.find(point);
  return found != sockets_.end() ? found->second : nullptr;
}

}  // namespace ibrelay::cm
