#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "admin/service.hpp"
#include "control/relay.hpp"

namespace ibrelay::admin {

/// Answers for a relay in this process. Files, names and JSON stay off the control thread.
class RelayService final : public Service {
 public:
  /// `config_path` is empty if flags gave the routes. The relay must not turn once this is gone.
  RelayService(control::Relay& relay, std::string config_path, std::vector<config::Flag> overrides)
      : relay_(relay), config_path_(std::move(config_path)), overrides_(std::move(overrides)) {}

  Json handle(const Json& request) override;
  /// Says that the relay will take no more turns, which fails the requests that wait for one.
  void abandon();

 private:
  Json status(const Json& request);
  Json reload();
  Json drain(const Json& request);
  Json resume(const Json& request);

  /// Runs `start` on the control thread, and waits for it to pass a result to its argument.
  template <typename Result, typename Start>
  Result await(Start start);
  /// Returns what `action` returns on the control thread.
  template <typename Action>
  auto ask(Action action);

  control::Relay& relay_;
  std::string config_path_;
  std::vector<config::Flag> overrides_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool abandoned_ = false;
};

}  // namespace ibrelay::admin
