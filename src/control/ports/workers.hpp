#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "config/config.hpp"
#include "control/ports/devices.hpp"
#include "control/status/status.hpp"
#include "worker/worker_handle.hpp"

namespace ibrelay::control {

/// Starts workers, pins them, and chooses one for each leg.
class Workers {
 public:
  /// One leg's reference to its worker. The number of references is the worker's number of legs.
  using Ref = std::shared_ptr<worker::WorkerHandle>;
  using Handler = std::function<void(const worker::Report&)>;

  /// Throws std::invalid_argument if the configuration names a CPU or a device that is not there.
  Workers(const config::Config& config, std::vector<unsigned> allowed_cpus, os::Watches& watches,
          os::Launcher launch, Handler handler);

  /// Starts this port's workers, unless they are running.
  void start(const PortName& port);
  /// The least busy worker of these ports.
  Ref assign(std::initializer_list<PortName> ports, os::TimePoint now);
  /// How many legs the workers of these ports have.
  [[nodiscard]] std::uint64_t legs_on(std::initializer_list<PortName> ports) const;

  /// Passes the workers' waiting reports to the handler.
  void collect();
  /// Unpins the workers and stops them spinning, so that a new engine can have their CPUs.
  void hand_over();
  void stop();

  [[nodiscard]] std::vector<WorkerStatus> status() const;

 private:
  struct Member {
    PortName port;
    unsigned cpu;
    Ref handle;
    std::unique_ptr<os::Thread> thread;
    std::uint64_t sampled_completions = 0;
    std::uint64_t recent_completions = 0;
  };

  void check_configuration() const;
  [[nodiscard]] std::vector<unsigned> cpus_for(const PortName& port) const;
  void sample(os::TimePoint now);

  std::vector<config::Workers> configured_;
  std::optional<os::Duration> spin_;
  std::vector<unsigned> allowed_cpus_;
  os::Watches& watches_;
  os::Launcher launch_;
  Handler handler_;
  std::vector<Member> members_;
  os::TimePoint next_sample_ = os::at_once;
};

}  // namespace ibrelay::control
