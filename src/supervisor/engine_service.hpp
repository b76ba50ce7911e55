#pragma once

#include <thread>
#include <vector>

#include "admin/server/relay_service.hpp"

namespace ibrelay::supervisor {

/// Serves the supervisor's requests in an engine: those of admin::Service, and the following.
///
///     "command"  its other fields  reply
///     started                      started, running
///     handover                     a control::Handover
///     reload     source            needs_restart
///     share      memory_held_elsewhere
///     stop
class EngineService final : private admin::Service {
 public:
  /// Serves each socket on its own thread. Relay::turn() must not be called after this is
  /// destroyed.
  EngineService(control::Relay& relay, std::vector<os::Descriptor> sockets);
  ~EngineService() override;

 private:
  admin::Json handle(const admin::Json& request) override;
  void answer_all(int socket);
  void end_threads();

  control::Relay& relay_;
  admin::RelayService service_;
  std::vector<os::Descriptor> sockets_;
  std::vector<std::jthread> threads_;
};

}  // namespace ibrelay::supervisor
