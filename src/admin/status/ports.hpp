#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace ibrelay::admin {

/// A port's state and counters, from sysfs. The counters cover every program that uses the port.
struct PortHealth {
  /// "active", "down" and so on, or "missing".
  std::string state;
  /// Such as "100 Gb/sec (4X EDR)".
  std::string rate;
  /// The error counters, under the driver's names for them.
  std::map<std::string, std::uint64_t> errors;
  /// The counters that show back-pressure, which is not a fault.
  std::map<std::string, std::uint64_t> congestion;
};

/// `folder` is /sys/class/infiniband/DEVICE/ports/NUMBER. Each counter may cost a firmware call.
PortHealth read_port_health(const std::filesystem::path& folder);

}  // namespace ibrelay::admin
