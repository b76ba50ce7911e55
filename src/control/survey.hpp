#pragma once

#include <map>

#include "control/routing/routes.hpp"
#include "control/session/services.hpp"

namespace ibrelay::control {

/// At start, finds the port that leads to each backend and starts its workers. It resolves
/// addresses and connects to nothing.
class Survey {
 public:
  Survey(Services& services, const Routes& routes);

  /// Goes on with backends whose names have been answered. Returns whether all is done.
  bool advance();
  /// Returns whether the event was its own.
  bool on(const cm::Event& event);

  /// Set if a `source` can never work.
  std::optional<std::string> hopeless;

 private:
  void settle(cm::LegId leg, const cm::Failed* failed);
  void give_up();

  Services& services_;
  Backends unasked_;
  std::map<cm::LegId, std::shared_ptr<Backend>> asked_;
  os::Timer deadline_;
};

}  // namespace ibrelay::control
