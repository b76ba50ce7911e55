#pragma once

#include <string>
#include <vector>

#include "ibrelay/address.hpp"
#include "kinds/tunnel/wire/keys.hpp"

namespace ibrelay::host {

inline constexpr const char* relay_variable = "IBRELAY_RELAY";
inline constexpr const char* key_file_variable = "IBRELAY_KEY_FILE";

/// All that a process is told of its tunnel.
struct Settings {
  static constexpr std::size_t most_relays = 16;

  /// `relays` are HOST or HOST:PORT, between commas. Names are looked up.
  /// Throws std::runtime_error.
  static Settings read(std::string_view relays, const std::string& key_file);

  std::vector<Address> relays;
  wire::Key key;
};

}  // namespace ibrelay::host
