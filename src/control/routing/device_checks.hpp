#pragma once

#include <map>
#include <string>
#include <tuple>

#include "config/config.hpp"
#include "worker/device.hpp"

namespace ibrelay::control {

/// Finds out whether devices can carry routes. It asks a device once about each size of QP.
class DeviceChecks {
 public:
  /// Why this device cannot carry this route, and the remedy. Empty if it can.
  std::string unsupported_reason(const worker::Device& device, const config::Route& route);

 private:
  using QpSize = std::tuple<std::string, ibv_qp_type, std::uint32_t, std::uint32_t, std::uint32_t>;

  std::map<QpSize, std::optional<std::uint32_t>> depth_limits_;
};

}  // namespace ibrelay::control
