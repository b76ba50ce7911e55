#pragma once

#include <string>
#include <vector>

#include "control/listeners.hpp"
#include "control/routing/routes.hpp"

// Which ports a route uses, and whether their devices can carry it.
namespace ibrelay::control {

/// The ports that a wildcard listener serves: those that are up, and not iWARP.
std::vector<PortName> usable_ports(Devices& devices);

/// Why a device that one of these routes is known to use cannot carry it. Empty if all can.
/// `running` gives the ports of the backends that have been looked for.
std::string check_devices(const std::vector<config::Route>& routes, const Routes& running,
                          const Listeners& listeners, Devices& devices);

}  // namespace ibrelay::control
