#pragma once

#include <span>
#include <vector>

#include "config/config.hpp"
#include "tools/doctor/report.hpp"

namespace ibrelay::doctor {

struct ReachableBackend {
  const config::Route& route;
  const config::Backend& backend;
  Address source;
  /// The backend fails its check only if all of these do.
  std::vector<Address> addresses;
};

/// Checks each backend once, with the probe that the relay uses for its route.
void check_health(std::span<const ReachableBackend> backends, Report& report);

}  // namespace ibrelay::doctor
