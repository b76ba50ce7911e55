#pragma once

#include <thread>

#include "admin/relay_service.hpp"

namespace ibrelay::supervisor {

/// The engine's end of its supervisor's requests. To an operator's commands it adds these.
///
///     "command"  its other fields  reply
///     started                      started
///     reload     source            needs_restart
///     share      memory_held_elsewhere
///     stop
class EngineService final : private admin::Service {
 public:
  /// The relay must not turn once this is gone.
  EngineService(control::Relay& relay, os::Descriptor socket);
  ~EngineService() override;

 private:
  admin::Json handle(const admin::Json& request) override;
  void answer_all();

  control::Relay& relay_;
  admin::RelayService service_;
  os::Descriptor socket_;
  std::jthread thread_;
};

}  // namespace ibrelay::supervisor
