#pragma once

#include <thread>
#include <vector>

#include "admin/relay_service.hpp"

namespace ibrelay::supervisor {

/// The engine's end of its supervisor's requests. To an operator's commands it adds these.
///
///     "command"  its other fields  reply
///     started                      started, running
///     handover                     a control::Handover
///     reload     source            needs_restart
///     share      memory_held_elsewhere
///     stop
class EngineService final : private admin::Service {
 public:
  /// Answers each socket on a thread of its own. The relay must not turn once this is gone.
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
