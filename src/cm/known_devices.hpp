#pragma once

#include <set>
#include <string>
#include <vector>

#include "cm/messages.hpp"

namespace ibrelay::cm {

/// The RDMA devices that the manager has seen. Comparing them with the current list finds a device
/// that was removed without an event.
class KnownDevices {
 public:
  /// Throws if the machine has no RDMA device.
  KnownDevices();

  /// Returns the id's port, and records its device, which might be added and removed again between
  /// two calls of check().
  Port use_port_of(const CmId& id);
  /// Lists the devices again, and returns those that have gone.
  std::vector<std::string> check();
  /// Forgets a removed device, and returns the event to report. Destroy the ids on it first.
  DeviceRemoved forget(const std::string& device);
  /// Makes librdmacm close the contexts that it caches for removed devices that have no id left.
  static void release_removed();

 private:
  std::set<std::string> names_;
};

}  // namespace ibrelay::cm
