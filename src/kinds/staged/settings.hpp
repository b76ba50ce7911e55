#pragma once

#include "config/config.hpp"
#include "protocols/protocol.hpp"

namespace ibrelay::kinds::staged {

struct Settings {
  const protocols::Protocol* adapter = nullptr;
  protocols::Settings limits;
  protocols::Access access;
  std::uint64_t min_staging_size = std::uint64_t{128} * 1024;
  /// The relay adds a child route for each of NFSv3's side channels.
  bool nfs3 = false;
  std::optional<config::Endpoint> callbacks_from;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::staged
