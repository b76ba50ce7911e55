#include "control/routing/routes.hpp"

#include <algorithm>

namespace ibrelay::control {

void Routes::configure(const std::vector<config::Route>& configured) {
  std::vector<std::shared_ptr<Route>> previous = std::exchange(routes_, {});
  for (const config::Route& settings : configured) {
    const auto same = std::ranges::find_if(
        previous, [&](const auto& route) { return route->settings->name == settings.name; });
    routes_.push_back(same != previous.end() ? *same : std::make_shared<Route>());
    if (same != previous.end()) previous.erase(same);
    Route& route = *routes_.back();
    route.removed = false;
    route.settings = std::make_shared<const config::Route>(settings);
    configure_backends(route);
    route.capture = settings.capture.empty()
                        ? nullptr
                        : std::make_shared<Capture>(settings.capture, settings.capture_size,
                                                    file_helper_, log_);
  }
  for (const std::shared_ptr<Route>& route : previous) {
    route->removed = true;
    routes_.push_back(route);
  }
  prune();
}

void Routes::configure_backends(Route& route) {
  const Backends previous = std::exchange(route.backends, {});
  for (const config::Backend& settings : route.settings->backends) {
    const auto same = std::ranges::find_if(previous, [&](const auto& backend) {
      return backend->settings.name == settings.name &&
             backend->settings.endpoint == settings.endpoint;
    });
    if (same != previous.end()) {
      route.backends.push_back(*same);
      (*same)->settings = settings;
    } else {
      names_.follow(route.backends.emplace_back(std::make_shared<Backend>(settings)));
    }
  }
}

void Routes::prune() {
  std::erase_if(routes_,
                [](const auto& route) { return route->removed && route->connections == 0; });
}

std::shared_ptr<Route> Routes::listening_at(const cm::ListenPoint& point) const {
  const auto found = std::ranges::find_if(routes_, [&](const auto& route) {
    return !route->removed && listen_point(*route->settings) == point;
  });
  return found != routes_.end() ? *found : nullptr;
}

std::vector<protocols::Mapping> Routes::mappings_for(const Route& route) const {
  std::vector<protocols::Mapping> mappings;
  const auto add = [&mappings](const Route& each) {
    for (const auto& backend : each.backends) {
      for (const Address& address : backend->addresses) {
        mappings.push_back({address, listen_point(*each.settings).address});
      }
    }
  };
  add(route);
  for (const auto& other : routes_) {
    const bool alike = other->settings->adapter == route.settings->adapter;
    if (alike && !other->removed && other.get() != &route) add(*other);
  }
  return mappings;
}

RouteStatus status_of(const Route& route, Cost limits) {
  const config::Route& settings = *route.settings;
  RouteStatus status{.name = settings.name,
                     .listen = settings.listen.to_string(),
                     .protocol = std::string(settings.protocol_name()),
                     .listening = route.bridging,
                     .listen_failure = route.bridge_failure,
                     .draining = route.draining,
                     .removed = route.removed,
                     .connections = route.connections,
                     .accepted = route.accepted,
                     .fit = fit(settings, limits),
                     .totals = route.closed_totals,
                     .closes = route.closes,
                     .abnormal_closes = route.abnormal_closes,
                     .rejections = route.rejections};
  for (const auto& backend : route.backends) status.backends.push_back(backend->status());
  return status;
}

}  // namespace ibrelay::control
