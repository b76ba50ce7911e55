#include "base/os/host.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/os/sysfs.hpp"

namespace ibrelay::os {
namespace {

std::uint64_t usable_memory() {
  struct sysinfo machine {};
  sysinfo(&machine);
  std::uint64_t memory = std::uint64_t{machine.totalram} * machine.mem_unit;

  const auto lower_to_limits = [&](const std::string& root, std::filesystem::path group,
                                   const char* file) {
    for (;; group = group.parent_path()) {
      const auto limit = read_number(root + group.string() + '/' + file);
      memory = std::min(memory, limit.value_or(memory));
      if (!group.has_relative_path()) break;
    }
  };
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(std::min(line.find('/'), line.size()));
    if (line.starts_with("0::")) lower_to_limits("/sys/fs/cgroup", group, "memory.max");
    if (line.find(":memory:") != std::string::npos) {
      lower_to_limits("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
  }
  return memory;
}

bool may_lock_any_amount() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

std::optional<std::uint64_t> raise_memlock() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY || may_lock_any_amount()) return std::nullopt;
  return limit.rlim_cur;
}

std::uint64_t raise_open_files() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

std::vector<unsigned> allowed_cpus() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

Host Host::probe() {
  Host host{.memory = usable_memory(), .memlock = raise_memlock(), .cpus = allowed_cpus()};
  host.mappings = read_number("/proc/sys/vm/max_map_count").value_or(host.mappings);
  host.open_files = raise_open_files();
  return host;
}

}  // namespace ibrelay::os
