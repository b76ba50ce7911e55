#include "control/routing/routes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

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

/// Finds the running state that each route of a new configuration takes over.
class Predecessors {
 public:
  Predecessors(const std::vector<config::Route>& configured,
               const std::vector<std::shared_ptr<Route>>& running,
               std::deque<std::shared_ptr<Route>>& former) {
    std::set<std::string_view> names;
    for (const config::Route& settings : configured) names.insert(settings.name);
    for (const std::shared_ptr<Route>& route : running) {
      const config::Route& old = *route->settings;
      if (names.contains(old.name)) {
        running_.emplace(old.name, route);
      } else if (!route->removed && has_listener(old) && old.parent.empty()) {
        renamed_.emplace(Listeners(old.protocol, listen_points(old)), route);
      }
    }
    std::erase_if(former, [&](const std::shared_ptr<Route>& route) {
      const bool is_back = names.contains(route->settings->name);
      if (is_back) former_.emplace(route->settings->name, route);
      return is_back;
    });
  }

  std::shared_ptr<Route> take(const config::Route& settings) {
    if (auto same = running_.extract(settings.name)) return same.mapped();
    if (auto same = renamed_.extract({settings.protocol, listen_points(settings)})) {
      return same.mapped();
    }
    if (auto same = former_.extract(settings.name)) return same.mapped();
    return std::make_shared<Route>();
  }

 private:
  using Listeners = std::pair<std::string_view, std::vector<cm::ListenPoint>>;

  std::map<std::string, std::shared_ptr<Route>> running_;
  std::map<Listeners, std::shared_ptr<Route>> renamed_;
  std::map<std::string, std::shared_ptr<Route>> former_;
};

}  // namespace

void Routes::configure(const std::vector<config::Route>& configured) {
  Predecessors predecessors(configured, routes_, former_routes_);
  const std::vector<std::shared_ptr<Route>> previous = std::exchange(routes_, {});
  for (const std::shared_ptr<Route>& route : previous) route->removed = true;
  for (const config::Route& settings : configured) {
    Route& route = *routes_.emplace_back(predecessors.take(settings));
    route.removed = false;
    route.settings = std::make_shared<const config::Route>(settings);
    configure_backends(route);
    const auto [path, size] = settings.kind->capture(settings);
    route.capture =
        path.empty() ? nullptr : std::make_shared<Capture>(path, size, file_helper_, log_);
  }
  index();
  std::ranges::copy_if(previous, std::back_inserter(routes_),
                       [](const auto& route) { return route->removed; });
}

void Routes::index() {
  mappings_.clear();
  standing_.clear();
  by_point_.clear();
  for (const std::shared_ptr<Route>& route : routes_) {
    if (!has_listener(*route->settings)) standing_.push_back(route);
    for (const cm::ListenPoint& point : listen_points(*route->settings)) {
      by_point_.emplace(point, route);
    }
  }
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
  for (const std::shared_ptr<Route>& route : routes_) {
    if (!is_gone(route)) continue;
    remove_backends(*route, std::exchange(route->backends, {}));
    route->draining = false;
    route->drained_clients.clear();
    route->runtime_limits.clear();
    route->closed_by_client.clear();
    route->capture = nullptr;
    route->waiting.clear();
    former_routes_.push_back(route);
    if (former_routes_.size() > most_former_routes) former_routes_.pop_front();
  }
  std::erase_if(routes_, is_gone);
}

Route& Routes::named(const std::string& name) const {
  for (const std::shared_ptr<Route>& route : routes_) {
    if (route->settings->name == name) return *route;
  }
  std::set<std::string> names;
  for (const std::shared_ptr<Route>& route : routes_) names.insert(route->settings->name);
  throw std::invalid_argument(
      fmt::format("no route is named {}; the choices are {}", name, fmt::join(names, ", ")));
}

std::shared_ptr<Route> Routes::listening_at(
    const cm::ListenPoint& point, const std::function<bool(const Route&)>& is_wanted) const {
  const auto [first, last] = by_point_.equal_range(point);
  const auto found = std::find_if(
      first, last, [&](const auto& entry) { return !is_wanted || is_wanted(*entry.second); });
  return found != last ? found->second : nullptr;
}

Routes::SharedMappings Routes::mappings_for(std::string_view protocol) const {
  if (std::exchange(mapped_answers_, resolver_.new_answers()) != resolver_.new_answers()) {
    mappings_.clear();
  }
  SharedMappings& shared = mappings_[protocol];
  if (shared) return shared;
  Mappings all;
  for (const auto& route : routes_) {
    if (route->settings->protocol != protocol || route->removed) continue;
    std::ranges::copy(mappings_of(*route), std::back_inserter(all));
  }
  return shared = std::make_shared<const protocols::MappingTable>(std::move(all));
}

Mappings mappings_of(const Route& route) {
  Mappings mappings;
  for (const auto& backend : route.backends) {
    for (const Address& address : backend->addresses) {
      mappings.push_back({address, listen_point(*route.settings).address});
    }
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
