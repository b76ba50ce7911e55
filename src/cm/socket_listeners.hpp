#pragma once

#include <deque>
#include <map>

#include "cm/link.hpp"

namespace ibrelay::cm {

/// The listening sockets of TCP and UDP routes. Their holder only keeps them open: it is an engine
/// that takes clients from them.
class SocketListeners {
 public:
  /// With `shared`, another process of this user can listen at the same points.
  explicit SocketListeners(std::deque<Event>& events, bool shared = false)
      : events_(events), shared_(shared) {}

  void open(const ListenPoint& point);
  void close(const ListenPoint& point) { sockets_.erase(point); }
  /// Null unless the socket is open.
  [[nodiscard]] SharedSocket at(const ListenPoint& point) const;

 private:
  std::deque<Event>& events_;
  bool shared_;
  std::map<ListenPoint, SharedSocket> sockets_;
};

}  // namespace ibrelay::cm
