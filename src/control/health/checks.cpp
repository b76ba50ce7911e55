#include "control/health/checks.hpp"

namespace ibrelay::control {

void HealthChecks::stop() {
  by_number_.clear();
  watches_.clear();
}

void HealthChecks::restart() {
  stop();
  for (const auto& route : routes_.all()) {
    for (const std::shared_ptr<Backend>& backend : route->backends) {
      const std::optional<config::Check>& check = backend->settings.check;
      if (route->removed || !check || !check->interval) continue;
      Watch& watch = watches_.emplace_back(services_.timers);
      watch.route = route->settings;
      watch.backend = backend;
      watch.interval = *check->interval;
      // A few milliseconds apart, so that a thousand backends are not a burst of connects.
      const os::Duration stagger = std::chrono::milliseconds(5) * (watches_.size() - 1);
      watch.next.after(stagger % watch.interval, [this, &watch] { begin(watch); });
    }
  }
}

void HealthChecks::begin(Watch& watch) {
  if (watch.probe) finish(watch, {"no answer within the check's interval"});
  watch.next.after(watch.interval, [this, &watch] { begin(watch); });
  const Backend& backend = *watch.backend;
  if (backend.addresses.empty()) return;
  watch.number = ++services_.last_own_number;
  const auto start = uses_sockets(*watch.route) ? start_tcp_probe : start_rdma_probe;
  try {
    watch.probe =
        start({services_, watch.route, watch.number, backend.source(),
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
  Backend& backend = *watch.backend;
  const bool passed = result.failure.empty();
  const std::string& route = watch.route->name;
  const std::string& name = backend.settings.name;
  Journal& journal = services_.journal;
  if (result.is_own_fault) {
    return journal.warning("cannot check backend",
                           {{"route", route}, {"backend", name}, {"detail", result.failure}});
  }

  // A name's other addresses may yet work, so only a whole round of failures is one.
  if (!passed && ++watch.address % std::max<std::size_t>(backend.addresses.size(), 1) != 0) return;
  if (!backend.note_check(result.failure, services_.timers.now())) return;
  passed ? journal.backend_up(route, name) : journal.backend_down(route, name, result.failure);
}

bool HealthChecks::on(const cm::Event& event) {
  const auto found = by_number_.find(cm::leg_of(event).value_or(cm::LegId()).connection);
  if (found == by_number_.end()) return false;
  found->second->on(event);
  return true;
}

}  // namespace ibrelay::control
