#pragma once

#include <deque>
#include <map>

#include "cm/service.hpp"

namespace ibrelay::cm {

/// The listening sockets of TCP and UDP routes. The manager only keeps them open, so that they
/// outlive an engine. The current engine takes the clients from them.
class SocketListeners {
 public:
  explicit SocketListeners(std::deque<Event>& events) : events_(events) {}

  void open(const ListenPoint& point);
  void close(const ListenPoint& point) { sockets_.erase(point); }
  /// Null unless the socket is open.
  [[nodiscard]] os::SharedSocket at(const ListenPoint& point) const;

 private:
  std::deque<Event>& events_;
  std::map<ListenPoint, os::SharedSocket> sockets_;
};

}  // namespace ibrelay::cm
