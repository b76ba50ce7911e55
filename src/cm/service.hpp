#pragma once

#include <memory>
#include <optional>

#include "base/os/clock.hpp"
#include "base/os/descriptor.hpp"
#include "cm/messages.hpp"
#include "cm/session_ids.hpp"

namespace ibrelay::cm {

/// The interface to a connection manager, in this process or another. No call blocks.
class Service {
 public:
  explicit Service(SessionIds ids = {}) : session_ids(std::move(ids)) {}
  virtual ~Service() = default;

  virtual void send(const Command& command) = 0;
  virtual std::optional<Event> receive() = 0;
  /// Returns the socket of a SocketOffered event, or null if it is unavailable. Call it before the
  /// next receive().
  virtual os::SharedSocket socket_at(const ListenPoint& /*point*/) { return nullptr; }

  /// Call receive() when the descriptor is readable, or at this time, whichever is first.
  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual os::TimePoint due() const = 0;

  SessionIds session_ids;
};

}  // namespace ibrelay::cm
