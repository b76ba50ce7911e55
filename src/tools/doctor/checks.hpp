#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "kinds/tunnel/library/settings.hpp"
#include "tools/doctor/machine.hpp"
#include "tools/doctor/report.hpp"

// The checks of `ibrelay doctor`. None changes the machine, and only the last connects to anything.
namespace ibrelay::doctor {

/// Devices, their nodes in /dev, and their place on PCIe and NUMA.
void check_devices(const Machine& machine, Report& report);
/// Each port's link, RoCE version and addresses, then how the ports answer ARP.
void check_ports(const Machine& machine, Report& report);
/// Whether a subnet manager answers on each active InfiniBand port.
void check_subnet_managers(Report& report);
/// Whether each ConnectX can use the direct data path, and whether `config` asks for it.
void check_data_path(const Machine& machine, const config::Config& config, Report& report);
/// Memlock, huge pages and mappings.
void check_memory(const Machine& machine, Report& report);

/// Binds each listen address for a moment, and asks rdma_cm for a path to each backend.
void check_routes(const config::Config& config, Report& report);
/// Links to each relay as a program under `ibrelay exec` would, and leaves again.
void check_relays(const host::Settings& settings, Report& report);

}  // namespace ibrelay::doctor
