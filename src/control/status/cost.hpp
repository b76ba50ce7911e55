#pragma once

#include <cstdint>
#include <string_view>

namespace ibrelay::control {

/// What connections take, or may take, of the things that are limited.
struct Cost {
  std::uint64_t memory = 0;
  /// What counts against RLIMIT_MEMLOCK: a page registered on two devices counts twice.
  std::uint64_t locked = 0;
  std::uint64_t connections = 0;
  /// Those of the connections that are TCP or UDP. They take open files, and no memory mappings.
  std::uint64_t socket_connections = 0;
  std::uint64_t open_files = 0;

  [[nodiscard]] std::uint64_t mapped_connections() const {
    return connections - socket_connections;
  }
  bool operator==(const Cost&) const = default;
  Cost operator+(Cost other) const {
    return {memory + other.memory, locked + other.locked, connections + other.connections,
            socket_connections + other.socket_connections, open_files + other.open_files};
  }
  Cost operator-(Cost other) const {
    return {memory - other.memory, locked - other.locked, connections - other.connections,
            socket_connections - other.socket_connections, open_files - other.open_files};
  }
  Cost operator*(std::uint64_t count) const {
    return {memory * count, locked * count, connections * count, socket_connections * count,
            open_files * count};
  }
};

/// How many clients of one route there is room for.
struct Fit {
  std::uint64_t clients = 0;
  std::uint64_t connections = 0;
  /// "memory_limit", "memlock", "vm.max_map_count", "nofile" or "max_connections".
  std::string_view limited_by;
};

}  // namespace ibrelay::control
