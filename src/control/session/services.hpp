#pragma once

#include "control/memory/memory.hpp"
#include "control/ports/cm_client.hpp"
#include "control/ports/ports.hpp"

namespace ibrelay::control {

class Listeners;
class Sessions;

/// The parts of the relay that sessions and acceptors use.
struct Services {
  Runtime& runtime;
  CmClient& cm;
  Ports& ports;
  Memory& memory;
  Sessions& sessions;
  const Listeners& listeners;

  /// The thread starts with the first call. Throws Error if it cannot.
  [[nodiscard]] worker::SocketWorker& socket_worker() const {
    if (!ports.socket_worker) {
      ports.socket_worker = std::make_unique<worker::SocketWorker>(runtime.watches, runtime.launch);
    }
    return *ports.socket_worker;
  }
};

}  // namespace ibrelay::control
