#include "control/runtime_limits.hpp"

#include <stdexcept>

#include "config/client_limits.hpp"

namespace ibrelay::control {
namespace {

bool is_selected(const Session& session, const std::string& route,
                 const config::ClientSelector& clients) {
  return (route.empty() || route == session.route_name()) &&
         selects(clients, session.client_host(), session.client_nqn());
}

bool is_held_to(const config::ClientLimit& limit, const Session& session) {
  const auto agrees = [](config::ClientLimit::Rate wanted, std::optional<std::uint64_t> actual) {
    return !wanted || *wanted == actual.value_or(config::ClientLimit::off);
  };
  return agrees(limit.max_bandwidth, session.rate_limits().max_bandwidth_per_client) &&
         agrees(limit.max_rate, session.rate_limits().max_rate_per_client);
}

/// Throws unless some route that the limit is for can enforce it.
void require_limitable(const RuntimeLimit& limit, const Routes& routes) {
  std::string obstacle;
  for (const auto& route : routes.all()) {
    if (!limit.route.empty() && limit.route != route->settings->name) continue;
    obstacle = why_not_limitable(limit.clients, *route->settings);
    if (obstacle.empty()) return;
  }
  const std::string subject =
      limit.route.empty() ? "no route can" : "route " + limit.route + " cannot";
  throw std::invalid_argument(subject + " take this limit: " + obstacle);
}

}  // namespace

LimitedConnections RuntimeLimits::set(const RuntimeLimit& limit) {
  std::vector<config::ClientLimit>& list =
      limit.route.empty() ? sessions_.rate_limits().runtime_limits
                          : sessions_.routes().named(limit.route).runtime_limits;
  require_limitable(limit, sessions_.routes());
  set_limit(list, limit);
  LimitedConnections count;
  sessions_.for_each([&](Session& session) {
    if (!is_selected(session, limit.route, limit.clients) || !session.apply_rate_limits()) return;
    ++(is_held_to(limit, session) ? count.held : count.overridden);
  });
  return count;
}

bool RuntimeLimits::clear(const std::string& route, const config::ClientSelector& clients) {
  bool found = false;
  if (route.empty()) {
    found = clear_limits(sessions_.rate_limits().runtime_limits, clients);
    for (const auto& each : sessions_.routes().all()) {
      found |= clear_limits(each->runtime_limits, clients);
    }
  } else {
    found = clear_limits(sessions_.routes().named(route).runtime_limits, clients);
  }
  if (!found) return false;
  sessions_.for_each([&](Session& session) {
    if (is_selected(session, route, clients)) session.apply_rate_limits();
  });
  return true;
}

std::vector<RuntimeLimit> RuntimeLimits::all() const {
  std::vector<RuntimeLimit> limits;
  const auto add = [&](const std::vector<config::ClientLimit>& list, const std::string& route) {
    for (const config::ClientLimit& limit : list) limits.push_back({limit, route});
  };
  add(sessions_.rate_limits().runtime_limits, "");
  for (const auto& route : sessions_.routes().all()) {
    add(route->runtime_limits, route->settings->name);
  }
  return limits;
}

}  // namespace ibrelay::control
