#pragma once

#include <list>
#include <optional>
#include <string>

#include "control/session/sessions.hpp"

namespace ibrelay::control {

/// A route, a backend (in one route or in all), or with neither, everything.
struct DrainTarget {
  std::string route;
  std::string backend;

  [[nodiscard]] bool covers(const Route& its_route, const Backend* its_backend) const {
    return (route.empty() || route == its_route.settings->name) &&
           (backend.empty() || (its_backend != nullptr && backend == its_backend->settings.name));
  }
};

/// Stops new connections, and closes the rest gradually if asked.
class Drains {
 public:
  Drains(os::Timers& timers, const Routes& routes, Admission& admission, const Sessions& sessions)
      : timers_(timers), routes_(routes), admission_(admission), sessions_(sessions) {}

  /// With a deadline, closes one client's connections at a time, evenly until then. Both throw
  /// std::invalid_argument, naming the choices, if there is no such route or backend.
  void drain(const DrainTarget& target, std::optional<os::Duration> deadline);
  /// Also undoes every narrower drain within the target.
  void resume(const DrainTarget& target);
  [[nodiscard]] std::uint64_t remaining(const DrainTarget& target) const;

 private:
  struct Schedule {
    Schedule(DrainTarget its_target, os::TimePoint its_deadline, os::Timers& timers)
        : target(std::move(its_target)), deadline(its_deadline), timer(timers) {}

    DrainTarget target;
    os::TimePoint deadline;
    std::vector<Address> clients;
    os::Timer timer;
  };

  void mark(const DrainTarget& target, bool draining);
  void close_next_client(std::list<Schedule>::iterator schedule);

  os::Timers& timers_;
  const Routes& routes_;
  Admission& admission_;
  const Sessions& sessions_;
  std::list<Schedule> schedules_;
};

}  // namespace ibrelay::control
