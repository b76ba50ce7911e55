#pragma once

#include <set>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "kinds/tunnel/library/settings.hpp"
#include "tools/doctor/machine.hpp"
#include "tools/doctor/report.hpp"

// The checks of `ibrelay doctor`. None changes the machine, and only the last two connect to
// anything.
namespace ibrelay::doctor {

/// Checks each device, its node in /dev, its PCIe link and its NUMA node.
void check_devices(const Machine& machine, Report& report);
/// Checks each port's link, RoCE version and addresses, and how the ports answer ARP.
void check_ports(const Machine& machine, Report& report);
/// Checks that a subnet manager answers on each active InfiniBand port.
void check_subnet_managers(Report& report);
/// Checks whether each ConnectX can use the direct data path, and whether `config` asks for it.
void check_data_path(const Machine& machine, const config::Config& config, Report& report);
/// Checks the memlock limit, huge pages and vm.max_map_count.
void check_memory(const Machine& machine, Report& report);

/// Checks that the machine has the addresses of the routes' source rules, and attaches the network
/// units that add them.
void check_sources(const Machine& machine, const config::Config& config, Report& report);
/// Binds each listen address for a moment, finds a path to each backend, and checks its health.
void check_routes(const Machine& machine, const config::Config& config, Report& report);
/// Connects to each tunnel relay as a program under `ibrelay exec` would, and disconnects.
void check_relays(const host::Settings& settings, Report& report);

/// The network interfaces of all RDMA ports.
std::set<std::string> rdma_interfaces(const Machine& machine);

/// A child route is reported under the route that the user wrote.
inline std::string subject_of(const config::Route& route) {
  return "route " + (route.parent.empty() ? route.name : route.parent);
}

}  // namespace ibrelay::doctor
