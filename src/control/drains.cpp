#include "control/drains.hpp"

#include <fmt/format.h>

#include <set>
#include <stdexcept>

#include "config/addresses.hpp"
#include "config/subnets.hpp"

namespace ibrelay::control {
namespace {

void require_existing(const DrainTarget& target, const Routes& routes) {
  std::set<std::string> names;
  const auto add_backends = [&names](const Route& route) {
    for (const auto& backend : route.visible_backends()) names.insert(backend->settings.name);
  };
  if (!target.route.empty()) {
    add_backends(routes.named(target.route));
  } else if (!target.backend.empty()) {
    for (const auto& route : routes.all()) add_backends(*route);
  }
  if (target.backend.empty() || names.contains(target.backend)) return;
  throw std::invalid_argument(fmt::format("no backend is named {}; the choices are {}",
                                          target.backend, fmt::join(names, ", ")));
}

}  // namespace

bool DrainTarget::covers(const Session& session) const {
  return covers(session.route(), session.backend()) &&
         (!clients || config::is_within(session.client_host(), *clients));
}

bool DrainTarget::is_within(const DrainTarget& outer) const {
  return (outer.route.empty() || outer.route == route) &&
         (outer.backend.empty() || outer.backend == backend) &&
         (!outer.clients || (clients && contains(*outer.clients, *clients)));
}

void Drains::drain(const DrainTarget& target, std::optional<os::Duration> deadline) {
  mark(target, true);
  if (deadline) close_within(target, *deadline, {Reason::drained});
}

void Drains::close_within(const DrainTarget& target, os::Duration deadline,
                          const CloseReason& reason) {
  const auto schedule = schedules_.emplace(schedules_.end(), timers_);
  schedule->target = target;
  schedule->deadline = timers_.now() + deadline;
  schedule->reason = reason;
  schedule->batches = plan_batches(target);
  await_next_batch(schedule);
}

std::deque<Drains::Batch> Drains::plan_batches(const DrainTarget& target) const {
  using RouteAndGroup = std::pair<std::string_view, std::uint64_t>;
  std::map<Address, std::map<RouteAndGroup, Batch>> by_host;
  sessions_.for_each([&](const Session& session) {
    if (!target.covers(session)) return;
    by_host[session.client_host()][{session.route_name(), session.group_id()}].push_back(
        session.id());
  });
  // Space each host's batches evenly from 0 to 1, with a different offset for each host.
  std::multimap<double, Batch> by_place;
  for (double rank = 0; auto& [host, batches] : by_host) {
    double place = rank++ / static_cast<double>(by_host.size());
    for (auto& [key, batch] : batches) {
      by_place.emplace(place++ / static_cast<double>(batches.size()), std::move(batch));
    }
  }
  std::deque<Batch> ordered;
  for (auto& [place, batch] : by_place) ordered.push_back(std::move(batch));
  return ordered;
}

void Drains::await_next_batch(std::list<Schedule>::iterator schedule) {
  const auto batches =
      static_cast<std::int64_t>(std::max<std::size_t>(schedule->batches.size(), 1));
  schedule->timer.after((schedule->deadline - timers_.now()) / batches, [this, schedule] {
    const auto end = [&](Session& session) {
      if (schedule->target.covers(session)) session.end(schedule->reason);
    };
    if (schedule->batches.size() <= 1) {
      // The last batch also takes the sessions that began, or chose their backend, after the plan.
      sessions_.for_each(end);
      schedules_.erase(schedule);
      return;
    }
    for (const std::uint64_t id : schedule->batches.front()) {
      if (Session* session = sessions_.find(id)) end(*session);
    }
    schedule->batches.pop_front();
    await_next_batch(schedule);
  });
}

void Drains::resume(const DrainTarget& target) {
  mark(target, false);
  // An upgrade's deadline is not a drain, so its schedule is kept.
  schedules_.remove_if([&](const Schedule& each) {
    return each.reason.code == Reason::drained && each.target.is_within(target);
  });
}

void Drains::mark_clients(const DrainTarget& target, bool draining) {
  const auto update = [&](std::vector<config::Subnet>& drained, const std::string& route) {
    if (!draining) {
      std::erase_if(drained, [&](const config::Subnet& each) {
        return DrainTarget{route, "", each}.is_within(target);
      });
    } else if (target.clients && route == target.route &&
               std::ranges::count(drained, *target.clients) == 0) {
      drained.push_back(*target.clients);
    }
  };
  update(admission_.drained_clients, "");
  for (const auto& route : routes_.all()) update(route->drained_clients, route->settings->name);
}

std::vector<DrainedClients> Drains::drained_clients() const {
  std::vector<DrainedClients> all;
  const auto add = [&all](const std::vector<config::Subnet>& drained, const std::string& route) {
    for (const config::Subnet& each : drained) all.push_back({config::format_subnet(each), route});
  };
  add(admission_.drained_clients, "");
  for (const auto& route : routes_.all()) add(route->drained_clients, route->settings->name);
  return all;
}

bool Drains::has_wider_drain(const DrainTarget& target) const {
  const auto covers = [&](const std::vector<config::Subnet>& drained, const std::string& route) {
    return std::ranges::any_of(drained, [&](const config::Subnet& each) {
      return target.is_within({route, "", each});
    });
  };
  return admission_.draining || covers(admission_.drained_clients, "") ||
         std::ranges::any_of(routes_.all(), [&](const auto& route) {
           const std::string& name = route->settings->name;
           return (route->draining && name == target.route) || covers(route->drained_clients, name);
         });
}

std::uint64_t Drains::close(const DrainTarget& target) {
  require_existing(target, routes_);
  const std::uint64_t count = remaining(target);
  sessions_.for_each([&](Session& session) {
    if (target.covers(session)) session.end({Reason::closed_by_operator});
  });
  return count;
}

void Drains::mark(const DrainTarget& target, bool draining) {
  require_existing(target, routes_);
  mark_clients(target, draining);
  if (target.clients) return;
  const bool whole_routes = target.backend.empty();
  if (whole_routes && target.route.empty()) admission_.draining = draining;
  for (const auto& route : routes_.all()) {
    if (target.covers(*route, nullptr) && (!draining || !target.route.empty())) {
      route->draining = draining;
    }
    for (const auto& backend : route->visible_backends()) {
      if (target.covers(*route, backend.get()) && (!draining || !whole_routes)) {
        backend->draining = draining;
      }
    }
  }
}

std::uint64_t Drains::remaining(const DrainTarget& target) const {
  std::uint64_t count = 0;
  sessions_.for_each([&](const Session& session) {
    if (target.covers(session)) ++count;
  });
  return count;
}

}  // namespace ibrelay::control
