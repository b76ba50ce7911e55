#pragma once

#include <functional>

#include "base/log/log.hpp"
#include "ibrelay/address.hpp"
#include "tools/load/session.hpp"

namespace ibrelay::load {

struct ServerCallbacks {
  std::function<bool()> should_stop;
  std::function<void()> on_listening;
  /// If set, it gets the outcome of each connection: a few times a second while that runs, and once
  /// at its end. Failed connections are then not logged.
  std::function<void(const Outcome&)> on_outcome;
};

/// Serves any number of clients until `should_stop`. A bad client loses only its own connection.
void serve(const Address& address, const Resources& resources, log::Log& log,
           const ServerCallbacks& callbacks);

}  // namespace ibrelay::load
