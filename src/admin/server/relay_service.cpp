#include "admin/server/relay_service.hpp"

#include <nlohmann/json.hpp>

#include <thread>
#include "admin/protocol/limits.hpp"
#include "admin/protocol/requests.hpp"
#include "admin/status/status_json.hpp"

namespace ibrelay::admin {

template <typename Result, typename Start>
Result RelayService::await(Start start) {
  struct Outcome {
    std::optional<Result> result;
    std::exception_ptr failure;
  };
  // The outcome is shared, because the control thread may set it after this wait has timed out.
  const auto outcome = std::make_shared<Outcome>();
  const auto settle = [this, outcome](Outcome settled) {
    const std::scoped_lock lock(mutex_);
    *outcome = std::move(settled);
    changed_.notify_all();
  };
  relay_.post([start = std::move(start), settle]() mutable {
    try {
      start([settle](Result result) { settle({.result = std::move(result)}); });
    } catch (const std::exception&) {
      settle({.failure = std::current_exception()});
    }
  });

  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(30),
                    [&] { return outcome->result || outcome->failure || cancelled_; });
  if (outcome->failure) std::rethrow_exception(std::exchange(outcome->failure, nullptr));
  if (outcome->result) return std::move(*outcome->result);
  throw std::runtime_error(cancelled_ ? "the relay has stopped"
                                      : "the relay did not answer in 30 s, but may still act");
}

template <typename Action>
auto RelayService::run_on_control_thread(Action action) {
  return await<decltype(action())>([action](const auto& done) { done(action()); });
}

void RelayService::cancel_requests() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  changed_.notify_all();
}

Json RelayService::handle(const Json& request) {
  const std::string command = command_of(request);
  if (command == "status") return status(request);
  if (command == "ready") return readiness();
  if (command == "reload") return reload(read_again(source_));
  if (command == "settings") return settings();
  if (command == "drain") return drain(request);
  if (command == "resume") return resume(request);
  if (command == "limit") return limit(request);
  if (command == "unlimit") return unlimit(request);
  if (command == "remaining") {
    const control::DrainTarget target = target_of(request);
    return {{"remaining",
             run_on_control_thread([this, target] { return relay_.drains().remaining(target); })}};
  }
  if (command == "close" && request.contains("client")) {
    const control::DrainTarget target = target_of(request);
    return {{"closing",
             run_on_control_thread([this, target] { return relay_.drains().close(target); })}};
  }
  if (command == "close") {
    const Json& id = request.at("id");
    if (!id.is_number_unsigned()) throw std::invalid_argument("an id is a whole number");
    return {{"found", run_on_control_thread(
                          [this, id = id.get<std::uint64_t>()] { return relay_.close(id); })}};
  }
  refuse_command(command);
}

Json RelayService::status(const Json& request) {
  const bool listed = request.value("connections", false);
  const auto status = await<control::Status>([this, listed](const auto& done) {
    relay_.search_for_backends();
    relay_.collect_status(listed, done);
  });
  return to_status_json(status, listed);
}

Json RelayService::settings() {
  Json reply = origin_json(source_);
  reply["yaml"] = config::to_yaml(run_on_control_thread([this] { return relay_.settings(); }));
  return reply;
}

Json RelayService::readiness() {
  // Probing a backend that has come back takes only milliseconds. Waiting briefly for the probe
  // spares the first caller a stale "not ready".
  constexpr int max_waits = 12;
  std::string reason;
  for (int waits = 0;; ++waits) {
    bool is_searching = false;
    std::tie(is_searching, reason) = run_on_control_thread([this] {
      return std::pair{relay_.search_for_backends(), relay_.not_ready_reason()};
    });
    if (reason.empty() || !is_searching || waits == max_waits) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return {{"ready", reason.empty()}, {"obstacle", reason}};
}

Json RelayService::start_progress() {
  const auto [started, running] = run_on_control_thread([this] {
    return std::pair(relay_.has_started(), relay_.phase() == control::Relay::Phase::running);
  });
  return {{"started", started}, {"running", running}};
}

Json RelayService::memory() {
  const control::Status status = run_on_control_thread([this] { return relay_.memory_status(); });
  return {{"memory", to_status_json(status, /*list_connections=*/false).at("memory")}};
}

control::Handover RelayService::handover() {
  return run_on_control_thread([this] { return relay_.handover(); });
}

Json RelayService::reload(const config::Source& source) {
  const auto result =
      await<control::ReloadResult>([this, config = config::load(source)](const auto& done) mutable {
        relay_.reload(std::move(config), done);
      });
  if (!result.error.empty()) throw std::runtime_error(result.error);
  return {{"needs_restart", result.needs_restart}};
}

Json RelayService::drain(const Json& request) {
  return {{"remaining", run_on_control_thread(
                            [this, target = target_of(request), deadline = deadline_of(request)] {
                              relay_.drains().drain(target, deadline);
                              return relay_.drains().remaining(target);
                            })}};
}

Json RelayService::resume(const Json& request) {
  return {{"still_draining", run_on_control_thread([this, target = target_of(request)] {
             relay_.drains().resume(target);
             return relay_.drains().has_wider_drain(target);
           })}};
}

Json RelayService::limit(const Json& request) {
  const control::LimitedConnections count = run_on_control_thread(
      [this, wanted = limit_of(request)] { return relay_.runtime_limits().set(wanted); });
  return {{"held", count.held}, {"overridden", count.overridden}};
}

Json RelayService::unlimit(const Json& request) {
  return {{"found", run_on_control_thread([this, scope = scope_of(request)] {
             return relay_.runtime_limits().clear(scope.route, scope.clients);
           })}};
}

}  // namespace ibrelay::admin
