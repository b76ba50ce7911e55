#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "os/host.hpp"

// The arithmetic of admission. It needs no device.
namespace ibrelay::control {

struct Cost {
  std::uint64_t memory = 0;
  /// What counts against RLIMIT_MEMLOCK: a page registered on two devices counts twice.
  std::uint64_t locked = 0;
  std::uint64_t connections = 0;

  Cost operator+(Cost other) const {
    return {memory + other.memory, locked + other.locked, connections + other.connections};
  }
  Cost operator-(Cost other) const {
    return {memory - other.memory, locked - other.locked, connections - other.connections};
  }
  Cost operator*(std::uint64_t count) const {
    return {memory * count, locked * count, connections * count};
  }
};

Cost cost_of(const protocols::Shape& shape);
/// The most that one client takes: one connection, or for NVMe a whole controller.
Cost cost_per_client(const config::Route& route);
/// What the whole relay may take.
Cost limits_of(const config::Config& config, const os::Host& host);

struct Fit {
  std::uint64_t clients = 0;
  std::uint64_t connections = 0;
  /// "memory_limit", "memlock", "vm.max_map_count" or "max_connections".
  std::string_view limited_by;
};

/// How many fit if this route is the only one in use.
Fit fit(const config::Route& route, Cost limits);
/// If some route has no room for even one client: what it needs, the limit and how to raise it.
std::string explain_shortage(const config::Config& config, const os::Host& host);

}  // namespace ibrelay::control
