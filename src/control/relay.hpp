#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "config/load.hpp"
#include "control/drains.hpp"
#include "control/handover.hpp"
#include "control/health/checks.hpp"
#include "control/listeners.hpp"
#include "control/paths.hpp"
#include "control/runtime_limits.hpp"
#include "control/status_collector.hpp"

namespace ibrelay::control {

/// The relay's dependencies, which tests replace. All of them must outlive the relay.
struct Environment {
  log::Log& log;
  const os::Clock& clock;
  cm::Service& cm;
  os::Host host;
  os::Launcher launch = os::launch_thread;
  /// The first number for legs that belong to no session. Engines that share a connection
  /// manager need ids that are far apart.
  std::uint64_t first_own_number = cm::unrequested;
  /// The state of the engine that this one replaces.
  Handover inherited;
  std::function<std::vector<Address>()> own_addresses = config::interface_addresses;
};

struct ReloadResult {
  /// If not empty, why nothing changed.
  std::string error;
  /// Keys that changed in the file but keep their old values until a restart.
  std::vector<std::string> needs_restart;
};

/// The control loop. Only post() may be called from another thread.
class Relay final : public os::Loop {
 public:
  /// An engine is retiring after an upgrade has replaced it. It then serves only the connections
  /// that it already has. This happens only under a supervisor.
  enum class Phase : std::uint8_t { starting, running, retiring, stopping, stopped };

  /// Throws if it could serve no one: std::invalid_argument where the configuration is at fault.
  Relay(config::Config config, Environment environment);
  ~Relay() override;

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return runtime_.watches.fd(); }

  /// Runs `action` on the control thread, in a later turn.
  void post(std::function<void()> action);
  /// Lets the caller watch descriptors of its own, such as a signalfd.
  os::Watches& watches() { return runtime_.watches; }

  /// Changes routes without touching established connections, or changes nothing. Listeners and
  /// sources must have their addresses. `done` is called once, perhaps in a later turn.
  void reload(config::Config config, std::function<void(ReloadResult)> done);
  Drains& drains() { return drains_; }
  RuntimeLimits& runtime_limits() { return runtime_limits_; }
  /// Closes one connection in order. Returns whether there is one with this id.
  bool close(std::uint64_t id);
  /// Stops listening, and closes every connection in order within stop_timeout.
  void stop();
  /// Closes every connection in batches until the deadline, and then stops. If it is called twice,
  /// the earlier deadline applies.
  void close_within(os::Duration deadline);
  /// Says how much of memory_limit other engines hold.
  void share_memory(std::uint64_t held_elsewhere) {
    memory_.admission.memory_held_elsewhere = held_elsewhere;
  }

  /// Is called when someone asks about readiness. See HealthChecks::search_now().
  bool search_for_backends() { return checks_.search_now(); }

  [[nodiscard]] Handover handover() const;
  /// Reads the status over as many turns as it takes, so that it holds up no connect. `done` is
  /// called in a later turn.
  void collect_status(bool with_connections, std::function<void(Status)> done);
  /// Reads the whole status at once.
  [[nodiscard]] Status status(bool with_connections) const;
  /// Returns a status with only the limits and what is used of them, at a constant cost.
  [[nodiscard]] Status memory_status() const;
  /// Why a new client would not be served. Empty if the relay is ready. Far cheaper than status().
  [[nodiscard]] std::string not_ready_reason() const;
  [[nodiscard]] const config::Config& settings() const { return config_; }
  [[nodiscard]] Phase phase() const { return phase_; }
  /// Whether the relay has tried every listener and backend, though it may still wait for an
  /// address.
  [[nodiscard]] bool has_started() const { return has_started_; }
  /// Why the relay stopped by itself, if it did.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  struct Reload {
    config::Config config;
    std::function<void(ReloadResult)> done;
    /// The relay's state before the reload changed any listener.
    Handover before;
  };

  struct StatusRequest {
    bool with_connections;
    std::function<void(Status)> done;
  };

  bool read_cm_events();
  void on(const cm::Event& event);
  void on(const worker::Report& report);
  void on(const std::string& device, const ibv_async_event& event, std::uint64_t connection);
  void lose_device(const std::string& device);
  void run_posted();

  void start_workers_of(const cm::Port& listened_on);
  void start_listeners_workers();
  [[nodiscard]] bool takes_clients() const { return has_started_ && phase_ < Phase::retiring; }
  [[nodiscard]] bool all_routes_up() const;
  [[nodiscard]] std::string check_config(const config::Config& next, const Handover& before);
  void configure_routes();
  [[nodiscard]] StatusCollector begin_status(bool with_connections) const;
  void advance_status();
  void advance_start();
  void announce();
  void advance_reload();
  void retire(const cm::Superseded& superseded);
  void advance_stop();
  void fail(std::string failure);

  config::Config config_;
  Environment environment_;
  os::TimePoint started_;
  Phase phase_ = Phase::starting;
  bool has_started_ = false;
  bool superseded_ = false;
  std::optional<std::string> failure_;

  Runtime runtime_;
  CmClient cm_;
  /// It is mutable because the devices cache their ports' states.
  mutable Ports ports_;
  os::Helper file_helper_;
  Resolver resolver_;
  Routes routes_;
  Memory memory_;
  Services services_;
  Sessions sessions_;
  Listeners listeners_;
  Drains drains_;
  RuntimeLimits runtime_limits_{sessions_};
  Paths paths_;
  HealthChecks checks_;

  std::optional<Reload> reload_;
  /// Requests are served one at a time, so that a later one never shows lower counts.
  std::deque<StatusRequest> status_requests_;
  std::optional<StatusCollector> status_collector_;
  os::Timer start_deadline_;
  os::TimePoint retire_at_ = os::never;
  os::Timer retire_deadline_;
  os::Timer stop_deadline_;

  std::mutex posted_mutex_;
  std::vector<std::function<void()>> posted_;
  os::Wakeup posted_wakeup_;
};

}  // namespace ibrelay::control
