#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/os/host.hpp"
#include "config/config.hpp"
#include "control/status/cost.hpp"
#include "worker/common/footprint.hpp"

// Works out what connections cost and how many fit. It needs no device, so `check` can use it too.
namespace ibrelay::control {

/// What one circuit takes.
Cost cost_of(worker::Footprint footprint);
/// What is reserved for one client, which is one connection, or for NVMe a whole controller.
Cost cost_per_client(const config::Route& route);
/// What a lease costs. Its memory counts twice against memlock, since it is registered for both
/// legs.
constexpr Cost cost_of_lease(std::uint64_t bytes) { return {.memory = bytes, .locked = 2 * bytes}; }
/// What a route sets aside for its largest lease while it has any client.
Cost set_aside_for(const config::Route& route);
/// Whether each of the route's clients has sockets, or a completion channel.
bool uses_open_files(const config::Route& route);
/// How many open files are guaranteed to each of the routes that use any. They share half of the
/// limit equally.
std::uint64_t guaranteed_open_files(Cost limits, std::ptrdiff_t routes);

/// The memory and open files that a configuration keeps for particular routes.
class Reserves {
 public:
  Reserves(const config::Config& config, Cost limits);

  /// The part of the limits that the reserves of the other routes leave to this one.
  [[nodiscard]] Cost left_for(const config::Route& route) const;
  /// What is left to a route that is not in the configuration.
  [[nodiscard]] Cost unreserved() const { return left_for(0, 0); }

 private:
  [[nodiscard]] Cost left_for(std::uint64_t own_memory, std::uint64_t own_open_files) const;

  Cost limits_;
  std::uint64_t open_files_each_ = 0;
  Cost reserved_;
};

/// What the whole relay may take.
Cost limits_of(const config::Config& config, const os::Host& host);

/// How many connections fit if this route is the only one in use.
Fit fit(const config::Route& route, Cost limits);
/// If some route has no room for even one client, returns what it needs, the limit, and how to
/// raise that. Otherwise it returns an empty string.
std::string explain_shortage(const config::Config& config, const os::Host& host);

}  // namespace ibrelay::control
