#include "control/health/checks.hpp"

namespace ibrelay::control {

namespace {

constexpr os::Duration search_interval = std::chrono::seconds(2);

bool lacks_usable_backend(const Route& route) {
  const auto is_usable = [](const auto& backend) { return backend->unusable_reason().empty(); };
  return !route.removed && route.settings->parent.empty() &&
         std::ranges::none_of(route.backends, is_usable);
}

}  // namespace

void HealthChecks::stop() {
  next_search_.cancel();
  by_number_.clear();
  watches_.clear();
}

void HealthChecks::restart() {
  stop();
  for (const auto& route : routes_.all()) {
    for (const std::shared_ptr<Backend>& backend : route->backends) {
      const std::optional<config::Check>& check = backend->settings.check;
      if (route->removed || !check || !check->interval) continue;
      Watch& watch = add_watch(*route, backend, *check->interval);
      // The first checks are a few milliseconds apart, so that many backends do not cause a burst
      // of connects.
      const os::Duration stagger = std::chrono::milliseconds(5) * (watches_.size() - 1);
      watch.next.after(stagger % watch.interval, [this, &watch] { begin(watch); });
    }
  }
  search_regularly();
}

HealthChecks::Watch& HealthChecks::add_watch(const Route& route,
                                             const std::shared_ptr<Backend>& backend,
                                             os::Duration interval) {
  Watch& watch = watches_.try_emplace(backend.get(), runtime_.timers).first->second;
  watch.route = route.settings;
  watch.backend = backend;
  watch.interval = interval;
  return watch;
}

bool HealthChecks::all_tried() const {
  return std::ranges::all_of(watches_, [](const auto& entry) {
    return entry.second.has_result || entry.second.backend->health() != Health::unknown;
  });
}

void HealthChecks::search_regularly() {
  search(/*is_asked_for=*/false);
  // The timer fires on multiples of the interval, so that an idle relay wakes once for this and its
  // other periodic work.
  const os::TimePoint now = runtime_.timers.now();
  next_search_.at(now + (search_interval - now.time_since_epoch() % search_interval),
                  [this] { search_regularly(); });
}

bool HealthChecks::search_now() {
  constexpr auto least_gap = std::chrono::milliseconds(250);
  if (next_search_.is_set() && runtime_.timers.now() - least_gap >= last_asked_search_) {
    last_asked_search_ = runtime_.timers.now();
    search(/*is_asked_for=*/true);
  }
  return std::ranges::any_of(watches_, [](const auto& entry) {
    return entry.second.probe && !entry.second.backend->is_checked();
  });
}

void HealthChecks::search(bool is_asked_for) {
  for (const auto& route : routes_.all()) {
    if (!lacks_usable_backend(*route)) continue;
    if (!is_asked_for && !kind_of(*route->settings).is_safe_to_probe(*route->settings)) continue;
    for (const std::shared_ptr<Backend>& backend : route->backends) {
      if (backend->is_checked() || backend->draining || backend->health() != Health::down) continue;
      if (Watch& watch = add_watch(*route, backend, search_interval); !watch.probe) begin(watch);
    }
  }
}

void HealthChecks::begin(Watch& watch) {
  watch.next.after(watch.interval, [this, &watch] {
    if (watch.probe) finish(watch, {"no answer within the check's interval"});
    if (watch.backend->is_checked()) begin(watch);
  });
  const Backend& backend = *watch.backend;
  if (backend.addresses.empty()) return;
  watch.number = cm_.new_number();
  try {
    watch.probe =
        start_probe({runtime_, cm_, devices_, watch.route, watch.number, backend.source(),
                     backend.addresses[watch.address % backend.addresses.size()], watch.interval,
                     [this, &watch](const Probe::Result& result) { finish(watch, result); }});
    by_number_[watch.number] = watch.probe.get();
  } catch (const Error& error) {
    finish(watch, {error.what(), /*is_own_fault=*/true});
  }
}

void HealthChecks::finish(Watch& watch, const Probe::Result& result) {
  by_number_.erase(watch.number);
  watch.probe.reset();
  watch.has_result = true;
  Backend& backend = *watch.backend;
  const bool passed = result.failure.empty();
  const std::string& route = watch.route->name;
  const std::string& name = backend.settings.name;
  EventLog& events = runtime_.events;
  if (result.is_own_fault) {
    return events.warning("cannot check backend",
                          {{"route", route}, {"backend", name}, {"detail", result.failure}});
  }

  // A backend with several addresses fails the check only once all of them have failed.
  if (!passed && ++watch.address % std::max<std::size_t>(backend.addresses.size(), 1) != 0) return;
  if (!backend.is_checked()) {
    if (passed && backend.note_answer()) events.backend_up(route, name);
    return;
  }
  if (!backend.note_check(result.failure, runtime_.timers.now())) return;
  passed ? events.backend_up(route, name) : events.backend_down(route, name, result.failure);
}

bool HealthChecks::on(const cm::Event& event) {
  const auto found = by_number_.find(cm::leg_of(event).value_or(cm::LegId()).connection);
  if (found == by_number_.end()) return false;
  found->second->on(event);
  return true;
}

}  // namespace ibrelay::control
