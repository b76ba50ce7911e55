#pragma once

#include <deque>
#include <map>

#include "control/ports/lookup.hpp"
#include "control/ports/ports.hpp"
#include "control/routing/routes.hpp"
#include "control/status/runtime.hpp"

namespace ibrelay::control {

/// Finds the port that leads to each backend, and starts its workers. It looks at start, after a
/// failure, and for as long as a path is missing. It resolves addresses and connects to nothing.
class Paths {
 public:
  Paths(Runtime& runtime, CmClient& cm, Ports& ports, const Routes& routes)
      : runtime_(runtime), cm_(cm), ports_(ports), routes_(routes), next_round_(runtime.timers) {}

  /// Looks for every path that is in doubt, now and every two seconds.
  void check();
  /// Looks now for the paths that have never been looked for.
  void check_untried();
  /// Puts every path in doubt, as a port or a device has come or gone.
  void doubt_all();
  void stop();

  /// Whether every backend has been looked for at least once.
  [[nodiscard]] bool all_tried() const;
  /// Why a `source` can never work. Absent if all can.
  [[nodiscard]] const std::optional<std::string>& fatal_error() const { return fatal_error_; }

 private:
  struct Candidate {
    Address source;
    Address destination;
  };
  struct Question {
    Question(CmClient& cm, os::Timers& timers) : lookup(cm, timers) {}

    /// The first is being resolved.
    std::deque<Candidate> candidates;
    Lookup lookup;
  };

  void ask_about(bool (*is_wanted)(const Path&));
  void ask_waiting();
  void ask(const std::shared_ptr<Backend>& backend);
  void on_found(const std::shared_ptr<Backend>& backend, const cm::Resolved& found);
  void on_failure(const std::shared_ptr<Backend>& backend, const cm::Failed& failed);

  Runtime& runtime_;
  CmClient& cm_;
  Ports& ports_;
  const Routes& routes_;
  std::deque<std::shared_ptr<Backend>> waiting_;
  std::map<const Backend*, Question> asked_;
  os::Timer next_round_;
  std::optional<std::string> fatal_error_;
};

}  // namespace ibrelay::control
