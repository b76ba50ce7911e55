#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace ibrelay::os {

/// The resources that this process may use.
struct Host {
  /// The machine's memory, or its cgroup's limit if that is lower.
  std::uint64_t memory = 0;
  /// RLIMIT_MEMLOCK. Absent if it is unlimited, or waived by CAP_IPC_LOCK.
  std::optional<std::uint64_t> memlock;
  /// vm.max_map_count.
  std::uint64_t mappings = 65530;
  std::vector<unsigned> cpus;
  /// RLIMIT_NOFILE.
  std::uint64_t open_files = 65536;

  /// Raises the soft limits on memlock and open files to the hard ones, and reads every limit
  /// above.
  static Host probe();
};

}  // namespace ibrelay::os
