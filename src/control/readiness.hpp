#pragma once

#include <string>

#include "control/listeners.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// Says, from what the relay already knows, why a new client would not be served.
struct Readiness {
  struct NotReady {
    /// Why a client would not be served. It is empty if the client would be.
    std::string text;
    /// The reason is a drain by the operator, and not a fault.
    bool is_drain = false;
  };

  [[nodiscard]] NotReady of(const Route& route) const;
  /// Returns the first fault of any route. Without a fault, it returns a drain only if no route is
  /// left serving.
  [[nodiscard]] std::string of(const Routes& routes) const;

  const Listeners& listeners;
  Devices& devices;

 private:
  [[nodiscard]] NotReady of_listener(const cm::ListenPoint& point) const;
  [[nodiscard]] NotReady of(const Backend& backend) const;
};

}  // namespace ibrelay::control
