#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "control/status/cost.hpp"
#include "datapath/footprint.hpp"
#include "os/host.hpp"

// The arithmetic of admission. It needs no device.
namespace ibrelay::control {

/// What one circuit takes.
Cost cost_of(datapath::Footprint footprint);
/// The most that one client takes: one connection, or for NVMe a whole controller.
Cost cost_per_client(const config::Route& route);
/// What the whole relay may take.
Cost limits_of(const config::Config& config, const os::Host& host);

/// How many connections fit if this route is the only one in use.
Fit fit(const config::Route& route, Cost limits);
/// If some route has no room for even one client: what it needs, the limit and how to raise it.
std::string explain_shortage(const config::Config& config, const os::Host& host);

}  // namespace ibrelay::control
