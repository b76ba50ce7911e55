#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "control/session/sessions.hpp"

namespace ibrelay::control {

/// What a drain applies to. An empty member matches everything, so a backend or some clients can be
/// drained on one route or on all, and a target with no members is the whole relay.
struct DrainTarget {
  std::string route;
  std::string backend;
  std::optional<config::Subnet> clients;

  [[nodiscard]] bool covers(const Session& session) const;
  [[nodiscard]] bool is_within(const DrainTarget& outer) const;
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

  /// With a deadline, also calls close_within(). Throws std::invalid_argument, naming the choices,
  /// if there is no such route or backend, as resume() does.
  void drain(const DrainTarget& target, std::optional<os::Duration> deadline);
  /// Closes the target's sessions in batches, spread evenly until the deadline. A batch is one NVMe
  /// controller, or all that one client has on one route. A host's batches are far apart, so that a
  /// multipath host always keeps a path.
  void close_within(const DrainTarget& target, os::Duration deadline, const CloseReason& reason);
  /// Also undoes every narrower drain within the target.
  void resume(const DrainTarget& target);
  [[nodiscard]] std::uint64_t remaining(const DrainTarget& target) const;
  /// Starts an orderly close of the target's sessions, but goes on admitting new ones. Returns how
  /// many sessions there are.
  std::uint64_t close(const DrainTarget& target);
  [[nodiscard]] std::vector<DrainedClients> drained_clients() const;
  /// Whether a wider drain still covers a target that has been resumed.
  [[nodiscard]] bool has_wider_drain(const DrainTarget& target) const;

 private:
  /// The ids of the sessions that close together.
  using Batch = std::vector<std::uint64_t>;
  struct Schedule {
    explicit Schedule(os::Timers& timers) : timer(timers) {}

    DrainTarget target;
    os::TimePoint deadline;
    CloseReason reason;
    std::deque<Batch> batches;
    os::Timer timer;
  };

  void mark_clients(const DrainTarget& target, bool draining);
  void mark(const DrainTarget& target, bool draining);
  [[nodiscard]] std::deque<Batch> plan_batches(const DrainTarget& target) const;
  void await_next_batch(std::list<Schedule>::iterator schedule);

  os::Timers& timers_;
  const Routes& routes_;
  Admission& admission_;
  const Sessions& sessions_;
  std::list<Schedule> schedules_;
};

}  // namespace ibrelay::control
