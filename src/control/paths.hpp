#pragma once

#include <deque>
#include <map>

#include "control/ports/lookup.hpp"
#include "control/ports/ports.hpp"
#include "control/routing/routes.hpp"
#include "control/status/runtime.hpp"

namespace ibrelay::control {

/// Finds the port that leads to each backend, and starts that port's workers. It looks at the
/// start, after a failure, and for as long as a path is missing. It only resolves addresses, and
/// never connects.
class Paths {
 public:
  Paths(Runtime& runtime, CmClient& cm, Ports& ports, const Routes& routes)
      : runtime_(runtime), cm_(cm), ports_(ports), routes_(routes), next_round_(runtime.timers) {}

  /// Resolves every stale path, now and then every two seconds.
  void check();
  /// Resolves the paths that have never been tried.
  void check_untried();
  /// Marks every path as stale, because a port or a device has come or gone.
  void mark_all_stale();
  void stop();

  /// Whether some paths wait for their turn to be resolved.
  [[nodiscard]] bool has_backlog() const { return !waiting_.empty(); }
  /// Whether the path to every backend has been tried at least once.
  [[nodiscard]] bool all_tried() const;
  /// Why a `source` can never work. Absent if all can.
  [[nodiscard]] const std::optional<std::string>& fatal_error() const { return fatal_error_; }

 private:
  struct Candidate {
    Address source;
    Address destination;
  };
  struct PendingLookup {
    PendingLookup(CmClient& cm, os::Timers& timers) : lookup(cm, timers) {}

    /// The pairs that are left to try. The first is being resolved.
    std::deque<Candidate> candidates;
    Lookup lookup;
  };

  void resolve_where(bool (*is_wanted)(const Path&));
  void resolve_waiting();
  void resolve(const std::shared_ptr<Backend>& backend);
  void on_found(const std::shared_ptr<Backend>& backend, const cm::Resolved& found);
  void on_failure(const std::shared_ptr<Backend>& backend, const cm::Failed& failed);

  Runtime& runtime_;
  CmClient& cm_;
  Ports& ports_;
  const Routes& routes_;
  std::deque<std::shared_ptr<Backend>> waiting_;
  std::map<const Backend*, PendingLookup> pending_;
  os::Timer next_round_;
  std::optional<std::string> fatal_error_;
};

}  // namespace ibrelay::control
