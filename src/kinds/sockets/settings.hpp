#pragma once

#include "config/config.hpp"

namespace ibrelay::kinds::sockets {

struct Settings {
  /// For UDP.
  config::Duration idle_timeout = std::chrono::seconds(60);
  bool rewrite_rpcbind = false;
  std::optional<config::Endpoint> callbacks_from;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::sockets
