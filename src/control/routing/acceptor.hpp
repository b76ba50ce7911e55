#pragma once

#include <functional>

#include "cm/service.hpp"

namespace ibrelay::control {

struct Services;

/// What a new acceptor is given.
struct AcceptorOrigin {
  Services& services;
  cm::ListenPoint point;
  cm::SharedSocket socket;
};

/// Takes clients from one listening socket, and starts their sessions.
class Acceptor {
 public:
  virtual ~Acceptor() = default;

  /// The socket is no longer wanted. Calls `then` once this process has let go of it. The acceptor
  /// may be destroyed before that.
  virtual void close(std::function<void()> then) = 0;
  /// In place of close(), when a new engine takes the socket's clients.
  virtual void hand_over() = 0;
};

}  // namespace ibrelay::control
