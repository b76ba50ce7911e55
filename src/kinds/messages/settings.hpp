#pragma once

#include "config/config.hpp"

namespace ibrelay::kinds::messages {

struct Settings {
  std::uint32_t max_message_size = 64 * 1024;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::messages
