#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/os/host.hpp"
#include "config/config.hpp"
#include "control/status/cost.hpp"
#include "worker/common/footprint.hpp"

// The arithmetic of admission. It needs no device.
namespace ibrelay::control {

/// What one circuit takes.
Cost cost_of(worker::Footprint footprint);
/// What one client is sure of: one connection, or for NVMe a whole controller.
Cost cost_per_client(const config::Route& route);
/// What borrowed memory takes. It is registered for both legs.
constexpr Cost cost_of_loan(std::uint64_t bytes) { return {.memory = bytes, .locked = 2 * bytes}; }
/// What a route with any client sets aside for its largest loan.
Cost set_aside_for(const config::Route& route);
/// Whether each of the route's clients has sockets, or a completion channel.
bool uses_open_files(const config::Route& route);
/// The open files that each of so many such routes is sure of: together, half of the limit.
std::uint64_t sure_open_files(Cost limits, std::ptrdiff_t routes);
/// The part of `limits` that the reserves of the other routes leave to this one.
Cost left_for(const config::Route& route, const config::Config& config, Cost limits);
/// What the whole relay may take.
Cost limits_of(const config::Config& config, const os::Host& host);

/// How many connections fit if this route is the only one in use.
Fit fit(const config::Route& route, Cost limits);
/// If some route has no room for even one client: what it needs, the limit and how to raise it.
std::string explain_shortage(const config::Config& config, const os::Host& host);

}  // namespace ibrelay::control
