#pragma once

#include <optional>

#include "kinds/tunnel/library/local_ports.hpp"
#include "kinds/tunnel/library/settings.hpp"

namespace ibrelay::host {

/// A relay's address, and the port from which the process links to it.
struct Target {
  Address relay;
  /// Absent if no port is known to reach the relay. The routing table then chooses.
  std::optional<LocalPort> port;
  /// These three are known only for a relay of hosts.yaml.
  std::optional<wire::TunnelInfo> tunnel;
  std::vector<wire::Subnet> far_subnets;
  /// Relays that serve the same subnets are on one rail. Rails are numbered from zero, in the order
  /// of hosts.yaml, so that all hosts agree.
  std::uint8_t rail = 0;
};

/// Gives each port the relays in its own subnet, and those whose `allow` has its address.
std::vector<Target> find_targets(const Settings& settings, const LocalPorts& ports);

}  // namespace ibrelay::host
