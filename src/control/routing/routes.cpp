#include "control/routing/routes.hpp"

#include <algorithm>

#include "control/routing/capacity.hpp"

namespace ibrelay::control {

namespace {

// A route or backend that a reload removes keeps its counters, so that they do not fall if it comes
// back. These limit how many are kept.
constexpr std::size_t most_former_routes = 4096;
constexpr std::size_t most_removed_backends = 256;

/// Takes the first match out of a container of pointers. Null if there is none.
template <typename Pointers, typename Predicate>
typename Pointers::value_type extract(Pointers& pointers, Predicate matches) {
  const auto found = std::ranges::find_if(pointers, matches);
  if (found == pointers.end()) return nullptr;
  auto taken = std::move(*found);
  pointers.erase(found);
  return taken;
}

}  // namespace

void Routes::configure(const std::vector<config::Route>& configured) {
  std::vector<std::shared_ptr<Route>> previous = std::exchange(routes_, {});
  for (const config::Route& settings : configured) {
    const auto has_same_name = [&](const auto& each) {
      return each->settings->name == settings.name;
    };
    const auto is_renamed = [&](const auto& each) {
      const config::Route& old = *each->settings;
      return !each->removed && has_listener(old) && old.parent.empty() &&
             old.protocol == settings.protocol && listen_points(old) == listen_points(settings) &&
             std::ranges::count(configured, old.name, &config::Route::name) == 0;
    };
    std::shared_ptr<Route> kept = extract(previous, has_same_name);
    if (!kept) kept = extract(previous, is_renamed);
    if (const std::shared_ptr<Route> former = extract(former_routes_, has_same_name); !kept) {
      kept = former;
    }
    Route& route = *routes_.emplace_back(kept ? kept : std::make_shared<Route>());
    route.removed = false;
    route.settings = std::make_shared<const config::Route>(settings);
    configure_backends(route);
    const auto [path, size] = settings.kind->capture(settings);
    route.capture =
        path.empty() ? nullptr : std::make_shared<Capture>(path, size, file_helper_, log_);
  }
  for (const std::shared_ptr<Route>& route : previous) {
    route->removed = true;
    routes_.push_back(route);
  }
  prune();
}

void Routes::configure_backends(Route& route) {
  Backends previous = std::exchange(route.backends, {});
  for (const config::Backend& settings : route.settings->backends) {
    const auto has_same_name = [&](const auto& each) {
      return each->settings.name == settings.name;
    };
    std::shared_ptr<Backend> backend = extract(previous, has_same_name);
    const bool is_new = !backend;
    if (is_new) backend = extract(route.removed_backends, has_same_name);
    if (!backend) backend = std::make_shared<Backend>(settings);
    // A backend that had disappeared from status comes back without its drain.
    if (is_new && backend->connections == 0) backend->draining = false;
    backend->removed = false;
    if (backend->configure(settings) || is_new) resolver_.follow(backend);
    route.backends.push_back(std::move(backend));
  }
  remove_backends(route, previous);
}

void Routes::remove_backends(Route& route, const Backends& backends) {
  for (const std::shared_ptr<Backend>& backend : backends) {
    backend->removed = true;
    backend->path = {};
    ++backend->lookup_generation;
    route.removed_backends.push_back(backend);
  }
  const auto is_unused = [](const auto& backend) { return backend->connections == 0; };
  while (route.removed_backends.size() > most_removed_backends) {
    if (!extract(route.removed_backends, is_unused)) break;
  }
}

void Routes::prune() {
  const auto is_gone = [](const auto& route) { return route->removed && route->connections == 0; };
  while (const std::shared_ptr<Route> route = extract(routes_, is_gone)) {
    remove_backends(*route, std::exchange(route->backends, {}));
    route->draining = false;
    route->drained_clients.clear();
    route->closed_by_client.clear();
    route->capture = nullptr;
    route->waiting.clear();
    former_routes_.push_back(route);
    if (former_routes_.size() > most_former_routes) former_routes_.pop_front();
  }
}

std::shared_ptr<Route> Routes::listening_at(
    const cm::ListenPoint& point, const std::function<bool(const Route&)>& is_wanted) const {
  const auto found = std::ranges::find_if(routes_, [&](const auto& route) {
    return !route->removed && std::ranges::count(listen_points(*route->settings), point) != 0 &&
           (!is_wanted || is_wanted(*route));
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
    const bool alike = other->settings->protocol == route.settings->protocol;
    if (alike && !other->removed && other.get() != &route) add(*other);
  }
  return mappings;
}

RouteStatus status_of(const Route& route, Cost limits) {
  const config::Route& settings = *route.settings;
  RouteStatus status{.name = settings.name,
                     .listen = settings.listen.to_string(),
                     .protocol = std::string(settings.protocol_name()),
                     .listening = route.standing.is_open,
                     .listen_failure = route.standing.failure,
                     .draining = route.draining,
                     .removed = route.removed,
                     .connections = route.connections,
                     .accepted = route.accepted,
                     .fit = fit(settings, limits),
                     .memory_used = route.memory.used.memory,
                     .memory_borrowed = route.memory.leased_staging + route.memory.leased_windows,
                     .loans = route.memory.loans,
                     .shortages = route.memory.shortages,
                     .totals = route.closed_totals,
                     .closes = route.closes,
                     .abnormal_closes = route.abnormal_closes,
                     .rejections = route.rejections};
  for (const auto& backend : route.visible_backends()) status.backends.push_back(backend->status());
  return status;
}

void note_standing_failure(Route& route, const std::string& why, log::Log& log) {
  if (std::exchange(route.standing.failure, why) == why) return;
  log.warning("waiting to bridge", {{"route", route.settings->name}, {"detail", why}});
}

}  // namespace ibrelay::control
