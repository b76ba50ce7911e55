#pragma once

#include <list>
#include <memory>

#include "control/backend.hpp"
#include "control/helper.hpp"
#include "control/journal.hpp"

namespace ibrelay::control {

/// Keeps the addresses of named backends fresh, on a thread of its own. A connect never waits for
/// a name server once there has been an answer.
class Names {
 public:
  Names(Timers& timers, Watches& watches, Journal& journal, const os::Launcher& launch)
      : timers_(timers), journal_(journal), helper_("names", watches, launch) {}

  /// For as long as the backend exists.
  void follow(const std::shared_ptr<Backend>& backend);
  void stop() { helper_.stop(); }

 private:
  struct Entry {
    Entry(const std::shared_ptr<Backend>& its_backend, Timers& timers)
        : backend(its_backend), endpoint(its_backend->settings.endpoint), refresh(timers) {}

    std::weak_ptr<Backend> backend;
    config::Endpoint endpoint;
    Timer refresh;
    /// The helper's, while it looks.
    std::vector<Address> answer;
    std::string failure;
  };
  using Position = std::list<Entry>::iterator;

  void look_up(Position entry);
  void apply(Position entry);

  Timers& timers_;
  Journal& journal_;
  std::list<Entry> entries_;
  Helper helper_;
};

}  // namespace ibrelay::control
