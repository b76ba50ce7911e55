#pragma once

#include <string>
#include <vector>

#include "control/listeners.hpp"
#include "control/routing/routes.hpp"

// Which ports a route uses, and whether their devices can carry it.
namespace ibrelay::control {

/// The ports that a wildcard listener serves: those that are up, and not iWARP.
std::vector<PortName> usable_ports(Devices& devices);

/// Returns why a device cannot carry a route that is known to use it, or an empty string if all
/// can. `running` supplies the ports of the backends whose paths have been resolved.
std::string check_devices(const std::vector<config::Route>& routes, const Routes& running,
                          const Listeners& listeners, Devices& devices);

}  // namespace ibrelay::control
