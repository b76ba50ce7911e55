#pragma once

#include <string>
#include <vector>

#include "ibrelay/address.hpp"
#include "kinds/tunnel/wire/keys.hpp"

namespace ibrelay::host {

inline constexpr const char* relay_variable = "IBRELAY_RELAY";
inline constexpr const char* key_file_variable = "IBRELAY_KEY_FILE";

/// A process's configuration of the tunnel.
struct Settings {
  static constexpr std::size_t max_relays = 16;

  /// `relays` is a comma-separated list of HOST or HOST:PORT, in which names are resolved. Throws
  /// std::runtime_error.
  static Settings read(std::string_view relays, const std::string& key_file);

  std::vector<Address> relays;
  wire::Key key;
};

}  // namespace ibrelay::host
