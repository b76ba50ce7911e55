#pragma once

#include <optional>
#include <string>

#include "ibrelay/verbs.hpp"
#include "os/sysfs.hpp"

namespace ibrelay::datapath {

/// An open device. Everything made on it shares ownership, so it closes after the last of them.
struct Device {
  explicit Device(const std::string& device_name)
      : name(device_name),
        context(device_name),
        limits(context.query_device()),
        numa_node(os::numa_node_of_device(device_name)) {}

  std::string name;
  Context context;
  ibv_device_attr limits;
  std::optional<unsigned> numa_node;
};

}  // namespace ibrelay::datapath
