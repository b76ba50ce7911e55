#pragma once

#include <string>

#include "control/listeners.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// Says, from what the relay already knows, why a new client would not be served.
struct Readiness {
  struct Obstacle {
    /// Empty if there is none.
    std::string text;
    /// The fault lies on this machine, so another relay may well not have it.
    bool is_local = false;
  };

  [[nodiscard]] Obstacle of(const Route& route) const;
  /// A local fault of any route, or else one that leaves no route serving. One route's dead or
  /// drained backends must not take the relay away from the clients of the others.
  [[nodiscard]] std::string of(const Routes& routes) const;

  const Listeners& listeners;
  Devices& devices;
  os::TimePoint now;

 private:
  [[nodiscard]] Obstacle of_listener(const cm::ListenPoint& point) const;
  [[nodiscard]] Obstacle of(const Backend& backend) const;
};

}  // namespace ibrelay::control
