#pragma once

#include <list>
#include <map>

#include "control/health/probe.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// Checks each backend that has a `check`, at its interval, and tells the backend what it found.
/// It also probes the other backends of a route that has no usable one, since no client may come to
/// find out that they are back.
class HealthChecks {
 public:
  HealthChecks(Runtime& runtime, CmClient& cm, Devices& devices, const Routes& routes)
      : runtime_(runtime),
        cm_(cm),
        devices_(devices),
        routes_(routes),
        next_search_(runtime.timers) {}

  /// Starts again with the routes as they are now, and discards any check that is under way.
  void restart();
  void stop();
  /// Probes the backends of routes that have no usable one, to answer a readiness query. This
  /// includes routes whose protocol is not safe to probe regularly. Returns whether any such probe
  /// is under way.
  bool search_now();
  /// Whether every backend with a `check` has had one.
  [[nodiscard]] bool all_tried() const;
  /// Takes an event that belongs to a check. Returns false for any other.
  bool on(const cm::Event& event);

 private:
  struct Watch {
    explicit Watch(os::Timers& timers) : next(timers) {}

    std::shared_ptr<const config::Route> route;
    std::shared_ptr<Backend> backend;
    os::Duration interval{};
    /// The index of the backend's address to try, which advances after each failure.
    std::size_t address = 0;
    std::uint64_t number = 0;
    std::unique_ptr<Probe> probe;
    os::Timer next;
    bool has_result = false;
  };

  Watch& add_watch(const Route& route, const std::shared_ptr<Backend>& backend,
                   os::Duration interval);
  void search_regularly();
  void search(bool is_asked_for);
  void begin(Watch& watch);
  void finish(Watch& watch, const Probe::Result& result);

  Runtime& runtime_;
  CmClient& cm_;
  Devices& devices_;
  const Routes& routes_;
  std::map<const Backend*, Watch> watches_;
  std::map<std::uint64_t, Probe*> by_number_;
  os::Timer next_search_;
  os::TimePoint last_asked_search_ = os::at_once;
};

}  // namespace ibrelay::control
