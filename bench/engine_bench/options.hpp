#pragma once

#include <cstdint>
#include <optional>

namespace ibrelay::bench {

enum class NvmeCommand : std::uint8_t { write = 1, read = 2 };

struct Options {
  std::uint32_t batch = 32;
  std::uint32_t connections = 1;
  std::uint32_t idle = 0;
  std::uint32_t size = 0;
  std::uint32_t workers = 1;
  std::optional<int> max_cqe;
  bool interleave = false;
  std::optional<NvmeCommand> nvme;
  /// Tunnelled writes, of which one in this many is signalled.
  std::optional<std::uint32_t> tunnel;
  double seconds = 1;
  std::optional<std::uint64_t> messages;
  bool counts = false;
};

/// Exits after --help, and with status 2 after a mistake.
Options parse_options(int count, char** arguments);

}  // namespace ibrelay::bench
