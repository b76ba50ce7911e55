#pragma once

#include <set>
#include <string>
#include <vector>

#include "cm/messages.hpp"

namespace ibrelay::cm {

/// The RDMA devices that the manager has seen, so that it notices one that goes with no event.
class KnownDevices {
 public:
  /// Throws if the machine has no RDMA device.
  KnownDevices();

  /// Returns the id's port, and notes its device, which may come and go between two checks.
  Port use_port_of(const CmId& id);
  /// Lists the devices again, and returns those that have gone.
  std::vector<std::string> check();
  /// Call it once the ids on a removed device are destroyed.
  DeviceRemoved forget(const std::string& device);
  /// Makes librdmacm close the contexts that it caches for removed devices that have no id left.
  static void release_removed();

 private:
  std::set<std::string> names_;
};

}  // namespace ibrelay::cm
