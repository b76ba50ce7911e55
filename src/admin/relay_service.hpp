#pragma once

#include <condition_variable>
#include <mutex>

#include "admin/service.hpp"
#include "config/load.hpp"
#include "control/relay.hpp"

namespace ibrelay::admin {

/// Answers for a relay in this process. Files, names and JSON stay off the control thread.
class RelayService final : public Service {
 public:
  /// The relay must not turn once this is gone.
  RelayService(control::Relay& relay, config::Source source)
      : relay_(relay), source_(std::move(source)) {}

  Json handle(const Json& request) override;
  Json reload(const config::Source& source);
  /// `started`: it has tried every listener and backend. `running`: every route listens.
  Json start_progress();
  control::Handover handover();
  /// Says that the relay will take no more turns, which fails the requests that wait for one.
  void abandon();

 private:
  Json status(const Json& request);
  Json settings();
  Json readiness();
  Json drain(const Json& request);
  Json resume(const Json& request);

  /// Runs `start` on the control thread, and waits for it to pass a result to its argument.
  template <typename Result, typename Start>
  Result await(Start start);
  /// Returns what `action` returns on the control thread.
  template <typename Action>
  auto ask(Action action);

  control::Relay& relay_;
  config::Source source_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool abandoned_ = false;
};

}  // namespace ibrelay::admin
