#include "base/os/sysfs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <fstream>

namespace ibrelay::os {
namespace {

bool is_present(const std::string& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

}  // namespace

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string read_line(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

std::optional<std::uint64_t> read_number(const std::filesystem::path& path) {
  const std::string line = read_line(path);
  std::uint64_t number = 0;
  if (std::from_chars(line.data(), line.data() + line.size(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

std::optional<unsigned> numa_node_of_device(const std::string& device) {
  const auto node = read_number(fmt::format("/sys/class/infiniband/{}/device/numa_node", device));
  return node ? std::optional(static_cast<unsigned>(*node)) : std::nullopt;
}

bool is_cpu_on_node(unsigned cpu, unsigned node) {
  return is_present(fmt::format("/sys/devices/system/node/node{}/cpu{}", node, cpu));
}

bool is_interface_of_port(const std::string& interface, const std::string& device, unsigned port) {
  // RoCE names the interface in its GID table. IPoIB shares a PCI device, and counts ports from 0.
  const auto roce =
      fmt::format("/sys/class/infiniband/{}/ports/{}/gid_attrs/ndevs/0", device, port);
  return read_line(roce) == interface ||
         (is_present(fmt::format("/sys/class/net/{}/device/infiniband/{}", interface, device)) &&
          read_number(fmt::format("/sys/class/net/{}/dev_port", interface)) == port - 1);
}

}  // namespace ibrelay::os
