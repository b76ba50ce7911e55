#pragma once

#include <set>

#include "control/listeners.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// What a running relay knows beyond its configuration. A reload keeps it in place, and an upgrade
/// gives it to the new engine. Both judge the new configuration against it.
struct Handover {
  struct BackendState {
    std::string name;
    std::string endpoint;
    Health health = Health::unknown;
    std::string last_failure;
    /// For a name, the last answer, with the address that last took a connection first.
    std::vector<Address> addresses;
    std::set<Address> clients;
  };
  struct RouteState {
    std::string name;
    /// Its protocol and listen addresses, by which a renamed route is known.
    std::string listeners;
    std::uint64_t turn = 0;
    std::uint64_t promised_memory = 0;
    /// Its open connections cannot finish their requests without borrowing.
    bool must_borrow = false;
    std::vector<BackendState> backends;
  };

  std::vector<RouteState> routes;
  /// The listen and source addresses of the configuration: those that work, and the others.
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

/// Why `next` must not take over from a relay in this state. Empty if it may. `listeners` has
/// answered for all of its listen addresses.
std::string check_change(const Handover& before, const config::Config& next,
                         const Listeners& listeners, std::span<const Address> own, Cost limits);

}  // namespace ibrelay::control
