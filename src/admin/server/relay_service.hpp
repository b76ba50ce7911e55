#pragma once

#include <condition_variable>
#include <mutex>

#include "admin/protocol/service.hpp"
#include "config/load.hpp"
#include "control/relay.hpp"

namespace ibrelay::admin {

/// The Service of a relay in this process. Reading files, resolving names and building JSON happen
/// on the caller's thread, so that they never delay the control thread.
class RelayService final : public Service {
 public:
  /// Relay::turn() must not be called after this is destroyed, because posted work refers to it.
  RelayService(control::Relay& relay, config::Source source)
      : relay_(relay), source_(std::move(source)) {}

  Json handle(const Json& request) override;
  Json reload(const config::Source& source);
  /// Replies with `started`, once the relay has tried every listener and backend, and `running`,
  /// once every route listens.
  Json start_progress();
  /// Replies with `memory`, as the status has it.
  Json memory();
  control::Handover handover();
  /// Fails the requests that wait for the control thread. Call it once the relay's loop has ended.
  void cancel_requests();

 private:
  Json status(const Json& request);
  Json settings();
  Json readiness();
  Json drain(const Json& request);
  Json resume(const Json& request);
  Json limit(const Json& request);
  Json unlimit(const Json& request);

  /// Runs `start` on the control thread, and waits for it to pass a result to its argument.
  template <typename Result, typename Start>
  Result await(Start start);
  /// Returns what `action` returns on the control thread.
  template <typename Action>
  auto run_on_control_thread(Action action);

  control::Relay& relay_;
  config::Source source_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool cancelled_ = false;
};

}  // namespace ibrelay::admin
