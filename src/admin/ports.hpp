#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace ibrelay::admin {

/// What a port says of itself. Its counters cover every program that uses it.
struct PortHealth {
  /// "active", "down" and so on, or "missing".
  std::string state;
  /// Such as "100 Gb/sec (4X EDR)".
  std::string rate;
  /// By the driver's names.
  std::map<std::string, std::uint64_t> errors;
  /// Signs of back-pressure, which are no fault.
  std::map<std::string, std::uint64_t> congestion;
};

/// `folder` is /sys/class/infiniband/DEVICE/ports/NUMBER. Each counter may cost a firmware call.
PortHealth read_port_health(const std::filesystem::path& folder);

}  // namespace ibrelay::admin
