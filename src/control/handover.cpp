#include "control/handover.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "control/routing/budget.hpp"

namespace ibrelay::control {
namespace {

std::string listeners_of(const config::Route& route) {
  // Child routes share their listeners, so only their names tell them apart.
  std::string text = route.parent.empty() ? std::string(route.protocol) : route.name;
  for (const config::Endpoint& each : route.listen_endpoints()) text += ' ' + each.to_string();
  return text;
}

/// Finds the route of a configuration that each route of a running relay has become.
class Successors {
 public:
  Successors(const Handover& before, const config::Config& config) {
    std::set<std::string_view> old_names;
    for (const Handover::RouteState& old : before.routes) old_names.insert(old.name);
    for (const config::Route& route : config.routes) {
      if (old_names.contains(route.name)) {
        by_name_.emplace(route.name, &route);
      } else if (has_listener(route)) {
        by_listeners_.emplace(listeners_of(route), &route);
      }
    }
  }

  /// Null if the route has none.
  [[nodiscard]] const config::Route* of(const Handover::RouteState& old) const {
    if (const auto same = by_name_.find(old.name); same != by_name_.end()) return same->second;
    const auto renamed = by_listeners_.find(old.listeners);
    return renamed != by_listeners_.end() ? renamed->second : nullptr;
  }

 private:
  std::map<std::string_view, const config::Route*> by_name_;
  /// The routes whose names are new.
  std::map<std::string, const config::Route*> by_listeners_;
};

/// Maps each listen address and each source address to whether it works. Sources have a port of
/// zero.
std::map<Address, bool> addresses_of(const config::Config& config, const Listeners& listeners,
                                     std::span<const Address> own) {
  std::map<Address, bool> addresses;
  const std::set<Address> held(own.begin(), own.end());
  const auto add_source = [&](const std::optional<Address>& source) {
    // A GID belongs to a port, so it is never among the addresses of the interfaces.
    if (source && source->family() != AF_IB) addresses[*source] = held.contains(*source);
  };
  for (const config::Route& route : config.routes) {
    for (const cm::ListenPoint& point : listen_points(route)) {
      const auto listener = listeners.all().find(point);
      addresses[point.address] = listener != listeners.all().end() && listener->second.up;
    }
    for (const config::Backend& backend : route.backends) {
      if (backend.source) add_source(backend.source->address);
    }
    if (has_listener(route)) continue;
    for (const config::Endpoint& end : kind_of(route).bound_addresses(route)) {
      add_source(end.address);
    }
  }
  return addresses;
}

/// Rejects a change that replaces a working address with one that this machine lacks. A missing
/// address is otherwise allowed, since a floating one may arrive later. Here it is more likely a
/// typing mistake, which would take a route down.
std::string check_replaced_addresses(const Handover& before, const std::map<Address, bool>& next) {
  // The first address that is dropped, of the sources and of the others.
  std::map<bool, Address> first_dropped;
  for (const Address& old : before.working_addresses) {
    if (!next.contains(old)) first_dropped.emplace(old.port() == 0, old);
  }
  for (const auto& [added, works] : next) {
    const bool is_source = added.port() == 0;
    if (works || before.missing_addresses.contains(added) || !first_dropped.contains(is_source)) {
      continue;
    }
    const Address& dropped = first_dropped.at(is_source);
    return fmt::format(
        "the {} address {} would give way to {}, which this machine lacks; correct it, or give "
        "the address to an RDMA port first",
        is_source ? "source" : "listen", is_source ? dropped.host() : dropped.to_string(),
        is_source ? added.host() : added.to_string());
  }
  return {};
}

/// Rejects a memory limit that is too low for the open storage connections. They need leases to
/// finish their requests, and would hang. Other connections can carry on without a lease.
std::string check_lowered_limits(const Handover& before, const config::Config& next, Cost limits) {
  const auto describe_shortage = [](const std::string& whose, std::uint64_t need,
                                    std::uint64_t limit) {
    return fmt::format(
        "open storage connections need {} bytes, and {} would be {}; give at least that, or close "
        "some first with ibrelay drain --deadline",
        need, whose, limit);
  };
  const Successors successors(before, next);
  std::uint64_t total = 0;
  for (const Handover::RouteState& old : before.routes) {
    total += old.promised_memory;
    const config::Route* route = old.needs_leases ? successors.of(old) : nullptr;
    if (route != nullptr && route->memory_limit && old.promised_memory > *route->memory_limit) {
      return describe_shortage("the memory_limit of route " + route->name, old.promised_memory,
                               *route->memory_limit);
    }
  }
  const bool needs_leases = std::ranges::any_of(before.routes, &Handover::RouteState::needs_leases);
  return needs_leases && total > limits.memory
             ? describe_shortage("memory_limit", total, limits.memory)
             : "";
}

Handover::BackendState state_of(const Backend& backend) {
  Handover::BackendState state{backend.settings.name, backend.settings.endpoint.to_string(),
                               backend.health(),      backend.last_failure(),
                               backend.addresses,     backend.inherited_clients};
  std::ranges::stable_sort(state.addresses, {},
                           [&](const Address& each) { return each != backend.last_good_address; });
  for (const auto& [client, listing] : backend.clients) state.clients.insert(client);
  return state;
}

void restore(Backend& backend, const Handover::BackendState& state, os::TimePoint now) {
  if (state.endpoint != backend.settings.endpoint.to_string()) return;
  backend.inherit_health(state.health, state.last_failure, now);
  backend.inherited_clients = state.clients;
  if (state.addresses.empty()) return;
  backend.addresses = state.addresses;
  backend.last_good_address = state.addresses.front();
  backend.looked_up = true;
}

}  // namespace

Handover handover_of(const config::Config& config, const Routes& routes, const Listeners& listeners,
                     std::span<const Address> own) {
  Handover handover;
  for (const auto& route : routes.all()) {
    Handover::RouteState& state = handover.routes.emplace_back(
        Handover::RouteState{route->settings->name, listeners_of(*route->settings), route->turn,
                             promised_memory(*route), route->memory.largest_lease != 0});
    for (const auto& backend : route->backends) state.backends.push_back(state_of(*backend));
  }
  for (const auto& [address, works] : addresses_of(config, listeners, own)) {
    (works ? handover.working_addresses : handover.missing_addresses).insert(address);
  }
  return handover;
}

std::string current_name(const std::string& name, const Handover& before,
                         const config::Config& config) {
  if (std::ranges::find(config.routes, name, &config::Route::name) != config.routes.end()) {
    return name;
  }
  const auto old = std::ranges::find(before.routes, name, &Handover::RouteState::name);
  const config::Route* route =
      old != before.routes.end() ? Successors(before, config).of(*old) : nullptr;
  return route != nullptr ? route->name : name;
}

void inherit(const Handover& before, const config::Config& config, const Routes& routes,
             os::TimePoint now) {
  const Successors successors(before, config);
  for (const Handover::RouteState& old : before.routes) {
    const config::Route* settings = successors.of(old);
    if (settings == nullptr) continue;
    // The table is in the order of the configuration.
    Route& route = *routes.all().at(static_cast<std::size_t>(settings - config.routes.data()));
    route.inherited_at = now;
    route.turn = old.turn;
    for (const auto& backend : route.backends) {
      const auto state =
          std::ranges::find(old.backends, backend->settings.name, &Handover::BackendState::name);
      if (state != old.backends.end()) restore(*backend, *state, now);
    }
  }
}

std::string check_change(const Handover& before, const config::Config& next,
                         const Listeners& listeners, std::span<const Address> own, Cost limits) {
  const std::string error = check_replaced_addresses(before, addresses_of(next, listeners, own));
  return !error.empty() ? error : check_lowered_limits(before, next, limits);
}

}  // namespace ibrelay::control
