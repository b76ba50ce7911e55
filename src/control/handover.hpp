#pragma once

#include <set>

#include "control/listeners.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// What a running relay knows beyond its configuration. An upgrade passes it to the new engine.
/// Both a reload and an upgrade check the new configuration against it.
struct Handover {
  struct BackendState {
    std::string name;
    std::string endpoint;
    Health health = Health::unknown;
    std::string last_failure;
    /// For a host name, the result of the last lookup. The address that last took a connection is
    /// first.
    std::vector<Address> addresses;
    std::set<Address> clients;
  };
  struct RouteState {
    std::string name;
    /// The route's protocol and listen addresses, which identify it if it is renamed.
    std::string listeners;
    std::uint64_t turn = 0;
    std::uint64_t promised_memory = 0;
    /// The route's open connections cannot finish their requests without a lease.
    bool needs_leases = false;
    std::vector<BackendState> backends;
  };

  std::vector<RouteState> routes;
  /// The configuration's listen and source addresses, divided by whether they work.
  std::set<Address> working_addresses;
  std::set<Address> missing_addresses;
};

/// `own` has the IP addresses of this machine.
Handover handover_of(const config::Config& config, const Routes& routes, const Listeners& listeners,
                     std::span<const Address> own);

/// The name that `config` gives the route which was called `name`.
std::string current_name(const std::string& name, const Handover& before,
                         const config::Config& config);

void inherit(const Handover& before, const config::Config& config, const Routes& routes,
             os::TimePoint now);

/// Returns why `next` must not replace the configuration of a relay in this state, or an empty
/// string if it may. `listeners` must already have a result for each listen address of `next`.
std::string check_change(const Handover& before, const config::Config& next,
                         const Listeners& listeners, std::span<const Address> own, Cost limits);

}  // namespace ibrelay::control
