#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "kinds/tunnel/library/settings.hpp"

// hosts.yaml, which tells the hosts of a tunnel about its relays.
namespace ibrelay::hosts {

inline constexpr const char* default_path = "/etc/ibrelay/hosts.yaml";
inline constexpr const char* path_variable = "IBRELAY_HOSTS";

struct File {
  /// Throws config::Invalid.
  static File read(const std::string& path);
  static File parse(std::string_view yaml, const std::string& path);

  /// Adds the tunnels of a relay on this machine, in place of any with the same addresses. It asks
  /// the relay's ports what they are, and throws std::runtime_error if it cannot.
  void add(const config::Config& relay);
  [[nodiscard]] std::string to_yaml() const;

  /// Empty if the file names no key.
  std::string key_file;
  std::vector<host::Tunnel> tunnels;
};

}  // namespace ibrelay::hosts
