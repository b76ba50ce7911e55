#pragma once

#include <algorithm>
#include <any>
#include <deque>
#include <iterator>
#include <map>
#include <memory>
#include <set>

#include "cm/messages.hpp"
#include "control/capture/capture.hpp"
#include "control/routing/backend.hpp"
#include "control/routing/connect_rate.hpp"
#include "control/routing/route_kind.hpp"

namespace ibrelay::control {

struct Group;

/// The running state of one route. It survives a reload if the route keeps its name or its
/// listener.
struct Route {
  /// The backends that an operator can see and drain: those configured, and those still in use.
  [[nodiscard]] Backends visible_backends() const {
    Backends visible = backends;
    std::ranges::copy_if(removed_backends, std::back_inserter(visible),
                         [](const auto& backend) { return backend->connections != 0; });
    return visible;
  }

  /// The current settings, which a reload replaces. A connection keeps those that it started with.
  std::shared_ptr<const config::Route> settings;
  Backends backends;
  /// Backends that a reload removed, oldest first. They may have connections, and keep their
  /// counts.
  Backends removed_backends;
  bool draining = false;
  std::vector<config::Subnet> drained_clients;
  /// The limits that `ibrelay limit` has set on this route alone.
  std::vector<config::ClientLimit> runtime_limits;
  bool removed = false;
  /// When this engine took the route over from another, if it did.
  std::optional<os::TimePoint> inherited_at;

  /// What the sessions of a route share, of a type that only their kind knows.
  std::any kind_state;
  std::shared_ptr<Capture> capture;
  /// The texts of the warnings that a route logs only once.
  std::set<std::string> warnings_given;

  /// A route without a listener, such as a multicast bridge, has one standing session.
  struct Standing {
    bool is_open = false;
    std::string failure;
    os::TimePoint next_attempt = os::at_once;
  } standing;

  /// The route's memory. `used` includes its leases.
  struct Memory {
    Cost used;
    std::uint64_t leased_staging = 0;
    std::uint64_t leased_windows = 0;
    /// The largest LeaseSizes::set_aside of any connection since the route was last empty.
    std::uint64_t largest_lease = 0;
    std::uint64_t loans = 0;
    /// How many requests for a lease found no room.
    std::uint64_t shortages = 0;
  } memory;

  // The counts for admission, which include the places that are reserved for followers.
  std::uint64_t admitted = 0;
  std::map<Address, std::uint64_t> admitted_by_client;
  ConnectRate connect_rate;
  /// The groups of each client, oldest first.
  std::multimap<Address, Group*> groups;
  /// How many clients have chosen a backend, for round-robin.
  std::uint64_t turn = 0;

  /// Connections being set up, and the ids of those that wait their turn.
  std::uint32_t setting_up = 0;
  std::deque<std::uint64_t> waiting;

  std::uint64_t connections = 0;
  std::uint64_t accepted = 0;
  std::uint64_t abnormal_closes = 0;
  std::map<Reason, std::uint64_t> closes;
  std::map<Reason, std::uint64_t> rejections;
  Totals closed_totals;
  /// The traffic of closed connections, by client and backend. Clients that have left are forgotten
  /// once there are many.
  std::map<std::pair<Address, std::string>, ClientTraffic> closed_by_client;
  std::size_t closes_since_pruning = 0;
};

inline cm::Transport transport_of(const config::RouteKind& kind) {
  switch (kind.port_space().value_or(config::PortSpace::reliable)) {
    case config::PortSpace::datagram: return cm::Transport::datagram;
    case config::PortSpace::tcp: return cm::Transport::tcp;
    case config::PortSpace::udp: return cm::Transport::udp;
    default: return cm::Transport::reliable;
  }
}

inline cm::ListenPoint listen_point(const config::Route& route) {
  return {route.listen.address.value_or(Address()), transport_of(*route.kind)};
}

/// Returns no points for a route without a listener, and two for a tunnel.
inline std::vector<cm::ListenPoint> listen_points(const config::Route& route) {
  if (!has_listener(route)) return {};
  std::vector points{listen_point(route)};
  if (const config::Endpoint* second = route.kind->second_listen(route)) {
    points.push_back({second->address.value_or(Address()), points.front().transport});
  }
  return points;
}

}  // namespace ibrelay::control
