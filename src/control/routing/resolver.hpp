#pragma once

#include <list>
#include <memory>

#include "base/os/helper.hpp"
#include "control/routing/backend.hpp"
#include "control/status/event_log.hpp"

namespace ibrelay::control {

/// Looks up the host names of backends periodically, on a thread of its own. Once a name has an
/// answer, a connect never waits for a name server.
class Resolver {
 public:
  Resolver(os::Timers& timers, os::Watches& watches, EventLog& events, const os::Launcher& launch)
      : timers_(timers), events_(events), helper_("names", watches, launch) {}

  /// Looks up the backend's name, if it has one, until its lookup_generation changes.
  void follow(const std::shared_ptr<Backend>& backend);
  void stop() { helper_.stop(); }
  /// How often a lookup has changed the addresses of a backend.
  [[nodiscard]] std::uint64_t new_answers() const { return new_answers_; }

 private:
  struct Entry {
    Entry(const std::shared_ptr<Backend>& its_backend, os::Timers& timers)
        : backend(its_backend),
          generation(its_backend->lookup_generation),
          endpoint(its_backend->settings.endpoint),
          refresh(timers) {}

    std::weak_ptr<Backend> backend;
    std::uint64_t generation;
    config::Endpoint endpoint;
    os::Timer refresh;
    /// Only the helper thread may touch these two during a lookup.
    std::vector<Address> answer;
    std::string failure;
  };
  using Position = std::list<Entry>::iterator;

  void look_up(Position entry);
  void apply(Position entry);

  os::Timers& timers_;
  EventLog& events_;
  std::list<Entry> entries_;
  std::uint64_t new_answers_ = 0;
  os::Helper helper_;
};

}  // namespace ibrelay::control
