#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ibrelay::os {

/// The names in a folder, sorted; none if it cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& folder);
/// The first line of a file; empty if it cannot be read.
std::string read_line(const std::filesystem::path& path);
/// The number in a file. Absent if the file is missing, or holds something like "max" or "-1".
std::optional<std::uint64_t> read_number(const std::filesystem::path& path);

std::optional<unsigned> numa_node_of_device(const std::string& device);
bool is_cpu_on_node(unsigned cpu, unsigned node);
/// Whether a network interface carries the addresses of this RDMA port.
bool is_interface_of_port(const std::string& interface, const std::string& device, unsigned port);

}  // namespace ibrelay::os
