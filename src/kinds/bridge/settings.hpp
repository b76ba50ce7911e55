#pragma once

#include "config/config.hpp"

namespace ibrelay::kinds::bridge {

struct Settings {
  /// The relay's address on the fabric of `listen`. Absent only in an invalid configuration.
  std::optional<config::Endpoint> listen_source;
  bool both_ways = false;
  config::CaptureFile capture;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::bridge
