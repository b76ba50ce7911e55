#pragma once

#include "config/config.hpp"

namespace ibrelay::kinds::datagrams {

struct Settings {
  config::Duration idle_timeout = std::chrono::seconds(60);
  bool translate_immediate = false;
  config::CaptureFile capture;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::datagrams
