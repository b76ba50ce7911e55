#include "tools/doctor/health.hpp"

#include <fmt/format.h>

#include <map>

#include "cm/manager.hpp"
#include "config/route_kind.hpp"
#include "control/health/probe.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {
namespace {

using control::Probe;

/// Runs probes side by side, on as much of a control loop as they need.
class ProbeLoop {
 public:
  /// Throws if the machine has no RDMA device.
  explicit ProbeLoop(std::span<const ReachableBackend> backends)
      : backends_(backends), results_(backends.size()) {
    runtime_.watches.add(manager_.fd(), [] {});
  }

  /// Returns a result for each backend.
  std::vector<Probe::Result> run() {
    constexpr std::size_t max_pending = 64;
    for (std::size_t next = 0;;) {
      while (next < backends_.size() && pending_.size() < max_pending) begin(next++, 0);
      if (pending_.empty() && !cm_.has_closing_legs()) return std::move(results_);
      os::sleep_until(std::min(runtime_.timers.due(), manager_.due()), runtime_.watches.fd());
      runtime_.watches.serve();
      while (const std::optional<cm::Event> event = manager_.receive()) on(*event);
      runtime_.timers.fire();
    }
  }

 private:
  struct Pending {
    explicit Pending(os::Timers& timers) : deadline(timers) {}

    std::unique_ptr<Probe> probe;
    os::Timer deadline;
  };

  void begin(std::size_t index, std::size_t attempt) {
    const auto& [route, backend, source, addresses] = backends_[index];
    const os::Duration timeout =
        std::min(route.connect_timeout,
                 backend.check ? backend.check->interval.value() : route.connect_timeout);
    const std::uint64_t number = cm_.new_number();
    const auto finish = [this, number, index, attempt](Probe::Result result) {
      pending_.erase(number);
      const bool may_go_on = !result.failure.empty() && !result.is_own_fault;
      results_[index] = std::move(result);
      if (may_go_on && attempt + 1 < backends_[index].addresses.size()) begin(index, attempt + 1);
    };
    Pending& pending = pending_.try_emplace(number, runtime_.timers).first->second;
    pending.deadline.after(timeout, [finish, timeout] {
      finish({fmt::format("no answer within {:g} s", os::in_seconds(timeout))});
    });
    // The configuration outlives the probe, so this pointer owns nothing.
    const std::shared_ptr<const config::Route> settings(std::shared_ptr<void>(), &route);
    try {
      pending.probe = control::start_probe(
          {runtime_, cm_, devices_, settings, number, source, addresses[attempt], timeout, finish});
    } catch (const Error& error) {
      finish({error.what(), /*is_own_fault=*/true});
    }
  }

  void on(const cm::Event& event) {
    if (cm_.on(event)) return;
    const auto found = pending_.find(cm::leg_of(event).value_or(cm::LegId()).connection);
    if (found != pending_.end()) found->second.probe->on(event);
  }

  std::span<const ReachableBackend> backends_;
  std::vector<Probe::Result> results_;
  const os::SteadyClock clock_{};
  const os::Launcher launch_ = os::launch_thread;
  log::Log log_{{}, [](std::string_view /*line*/) {}};
  control::Runtime runtime_{clock_, log_, launch_};
  cm::Manager manager_{clock_};
  control::CmClient cm_{manager_, cm::unrequested};
  control::Devices devices_{runtime_.watches, [](const auto&... /*event*/) {}};
  std::map<std::uint64_t, Pending> pending_;
};

void report_health(const ReachableBackend& checked, const Probe::Result& result, Report& report) {
  const std::string subject = subject_of(checked.route);
  const config::Endpoint& endpoint = checked.backend.endpoint;
  const std::string backend = "backend " + endpoint.to_string();
  if (result.failure.empty()) return report.ok(subject, backend + " passes its health check");
  if (result.is_own_fault) {
    return report.warning(subject, fmt::format("cannot check {}: {}", backend, result.failure),
                          "ibrelay doctor  # and apply its fixes first");
  }
  report.problem(subject, fmt::format("{} fails its health check: {}", backend, result.failure),
                 fmt::format("{}  # on {}, to see whether the server listens on port {}",
                             uses_sockets(checked.route) ? "ss -lntu" : "rdma resource show cm_id",
                             endpoint.host, endpoint.port));
}

}  // namespace

void check_health(std::span<const ReachableBackend> backends, Report& report) {
  if (backends.empty()) return;
  std::vector<Probe::Result> results;
  try {
    results = ProbeLoop(backends).run();
  } catch (const std::runtime_error& error) {
    results.assign(backends.size(), {error.what(), /*is_own_fault=*/true});
  }
  for (std::size_t index = 0; index < backends.size(); ++index) {
    report_health(backends[index], results[index], report);
  }
}

}  // namespace ibrelay::doctor
