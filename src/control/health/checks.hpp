#pragma once

#include <list>
#include <map>

#include "control/health/probe.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// Checks each backend that has a `check`, at its interval, and tells the backend what it found.
class HealthChecks {
 public:
  HealthChecks(Services& services, const Routes& routes) : services_(services), routes_(routes) {}

  /// Starts afresh with the routes as they are now. A check under way counts for nothing.
  void restart();
  void stop();
  /// Takes an event that belongs to a check. Returns false for any other.
  bool on(const cm::Event& event);

 private:
  struct Watch {
    explicit Watch(os::Timers& timers) : next(timers) {}

    std::shared_ptr<const config::Route> route;
    std::shared_ptr<Backend> backend;
    os::Duration interval{};
    /// Which of a name's addresses to try. It moves on after a failure.
    std::size_t address = 0;
    std::uint64_t number = 0;
    std::unique_ptr<Probe> probe;
    os::Timer next;
  };

  void begin(Watch& watch);
  void finish(Watch& watch, const Probe::Result& result);

  Services& services_;
  const Routes& routes_;
  std::list<Watch> watches_;
  std::map<std::uint64_t, Probe*> by_number_;
};

}  // namespace ibrelay::control
