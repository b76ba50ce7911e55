#pragma once

#include <functional>

#include "cm/service.hpp"

namespace ibrelay::control {

struct Services;

/// What a new acceptor is given.
struct AcceptorOrigin {
  Services& services;
  cm::ListenPoint point;
  os::SharedSocket socket;
};

/// Takes clients from one listening socket, and starts their sessions.
class Acceptor {
 public:
  virtual ~Acceptor() = default;

  /// Stops accepting, and calls `then` once this process has closed the socket. The acceptor may be
  /// destroyed before that.
  virtual void close(std::function<void()> then) = 0;
  /// Is called in place of close() when a new engine takes over the socket.
  virtual void hand_over() = 0;
};

}  // namespace ibrelay::control
