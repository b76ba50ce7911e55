#include "control/drains.hpp"

#include <fmt/format.h>

#include <set>
#include <stdexcept>

namespace ibrelay::control {
namespace {

void require_existing(const DrainTarget& target, const Routes& routes) {
  std::set<std::string> route_names;
  std::set<std::string> backend_names;
  for (const auto& route : routes.all()) {
    route_names.insert(route->settings->name);
    if (!DrainTarget{target.route}.covers(*route, nullptr)) continue;
    for (const auto& backend : route->backends) backend_names.insert(backend->settings.name);
  }
  const auto require = [](std::string_view kind, const std::string& name, const auto& names) {
    if (name.empty() || names.contains(name)) return;
    throw std::invalid_argument(
        fmt::format("no {} is named {}; the choices are {}", kind, name, fmt::join(names, ", ")));
  };
  require("route", target.route, route_names);
  require("backend", target.backend, backend_names);
}

bool is_within(const DrainTarget& inner, const DrainTarget& outer) {
  return (outer.route.empty() || outer.route == inner.route) &&
         (outer.backend.empty() || outer.backend == inner.backend);
}

}  // namespace

void Drains::drain(const DrainTarget& target, std::optional<os::Duration> deadline) {
  mark(target, true);
  if (!deadline) return;
  const auto schedule =
      schedules_.emplace(schedules_.end(), target, timers_.now() + *deadline, timers_);
  std::set<Address> clients;
  sessions_.for_each([&](const Session& session) {
    if (target.covers(session.route(), session.backend())) clients.insert(session.client_host());
  });
  schedule->clients.assign(clients.begin(), clients.end());
  close_next_client(schedule);
}

void Drains::close_next_client(std::list<Schedule>::iterator schedule) {
  const auto turns = static_cast<std::int64_t>(std::max<std::size_t>(schedule->clients.size(), 1));
  schedule->timer.after((schedule->deadline - timers_.now()) / turns, [this, schedule] {
    // The last turn also takes any that were still choosing a backend when the drain began.
    const bool last = schedule->clients.size() <= 1;
    sessions_.for_each([&](Session& session) {
      if (schedule->target.covers(session.route(), session.backend()) &&
          (last || session.client_host() == schedule->clients.back())) {
        session.end({Reason::drained});
      }
    });
    if (last) {
      schedules_.erase(schedule);
    } else {
      schedule->clients.pop_back();
      close_next_client(schedule);
    }
  });
}

void Drains::resume(const DrainTarget& target) {
  mark(target, false);
  schedules_.remove_if([&](const Schedule& each) { return is_within(each.target, target); });
}

void Drains::mark(const DrainTarget& target, bool draining) {
  require_existing(target, routes_);
  const bool whole_routes = target.backend.empty();
  if (whole_routes && target.route.empty()) admission_.draining = draining;
  for (const auto& route : routes_.all()) {
    if (target.covers(*route, nullptr) && (!draining || !target.route.empty())) {
      route->draining = draining;
    }
    for (const auto& backend : route->backends) {
      if (target.covers(*route, backend.get()) && (!draining || !whole_routes)) {
        backend->draining = draining;
      }
    }
  }
}

std::uint64_t Drains::remaining(const DrainTarget& target) const {
  std::uint64_t count = 0;
  sessions_.for_each([&](const Session& session) {
    if (target.covers(session.route(), session.backend())) ++count;
  });
  return count;
}

}  // namespace ibrelay::control
