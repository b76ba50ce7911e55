#include "control/readiness.hpp"

#include <fmt/core.h>

namespace ibrelay::control {

std::string Readiness::of(const Routes& routes) const {
  std::string first_drain;
  bool any_serves = false;
  const bool carries_rdma = std::ranges::any_of(routes.all(), [](const auto& route) {
    return !route->removed && !uses_sockets(*route->settings);
  });
  for (const auto& route : routes.all()) {
    if (route->removed) continue;
    const NotReady reason = of(*route);
    // A TCP or UDP route does not make a relay ready if all of its RDMA routes are drained.
    any_serves |= reason.text.empty() && !(carries_rdma && uses_sockets(*route->settings));
    if (reason.text.empty()) continue;
    std::string text = fmt::format("route {}: {}", route->settings->name, reason.text);
    if (!reason.is_drain) return text;
    if (first_drain.empty()) first_drain = std::move(text);
  }
  return any_serves ? "" : first_drain;
}

Readiness::NotReady Readiness::of(const Route& route) const {
  if (route.removed) return {"a reload has removed it"};
  if (route.draining) return {"it is drained", /*is_drain=*/true};
  if (!has_listener(*route.settings)) {
    if (route.standing.is_open) return {};
    if (route.backends.front()->draining) return {"it is drained", /*is_drain=*/true};
    return {route.standing.failure.empty() ? "it is starting" : route.standing.failure};
  }
  for (const cm::ListenPoint& point : listen_points(*route.settings)) {
    if (NotReady reason = of_listener(point); !reason.text.empty()) return reason;
  }
  // A child route's backends are not judged, since its parent's servers need not offer every side
  // channel.
  if (!route.settings->parent.empty()) return {};
  NotReady worst;
  for (const auto& backend : route.backends) {
    const NotReady reason = of(*backend);
    if (reason.text.empty()) return {};
    if (worst.text.empty() || (worst.is_drain && !reason.is_drain)) {
      worst = {fmt::format("backend {} {}", backend->settings.name, reason.text), reason.is_drain};
    }
  }
  return worst;
}

Readiness::NotReady Readiness::of_listener(const cm::ListenPoint& point) const {
  const auto found = listeners.all().find(point);
  if (found == listeners.all().end() || !found->second.answered) return {"not listening"};
  const Listeners::Listener& listener = found->second;
  if (!listener.up) return {"not listening: " + listener.failure};
  const PortName port = name_of(listener.port);
  // A wildcard listener has no port of its own.
  if (port.number == 0 || devices.is_active(port)) return {};
  return {fmt::format("port {} is down", port.to_string())};
}

Readiness::NotReady Readiness::of(const Backend& backend) const {
  const std::optional<PortName>& port = backend.path.port;
  if (!backend.draining && port && !devices.is_active(*port)) {
    return {fmt::format("is behind port {}, which is down", port->to_string())};
  }
  NotReady reason{backend.unusable_reason(), /*is_drain=*/backend.draining};
  const bool awaits_check = backend.is_checked() && backend.health() == Health::unknown;
  return reason.text.empty() && awaits_check ? NotReady{"has yet to be checked"} : reason;
}

}  // namespace ibrelay::control
