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
    /// The operator has taken it out of service.
    bool is_drain = false;
  };

  [[nodiscard]] Obstacle of(const Route& route) const;
  /// The fault of any route, or else a drain if it leaves no route serving.
  [[nodiscard]] std::string of(const Routes& routes) const;

  const Listeners& listeners;
  Devices& devices;

 private:
  [[nodiscard]] Obstacle of_listener(const cm::ListenPoint& point) const;
  [[nodiscard]] Obstacle of(const Backend& backend) const;
};

}  // namespace ibrelay::control
