#pragma once

#include "cli/command.hpp"
#include "kinds/tunnel/library/settings.hpp"

namespace ibrelay::cli {

Option relay_option(std::string help);
Option hosts_option();

/// Whether --hosts or its variable names a hosts.yaml, or else the default one exists.
bool has_hosts_file(const Arguments& arguments);

/// A tunnel host's settings, in the form of the variables that the preload library reads. Each
/// comes from a flag, or else from its variable, or else from hosts.yaml.
struct HostVariables {
  static HostVariables find(const Arguments& arguments);
  /// The key file alone, for which `flag` stands in for --key-file.
  static std::string find_key_file(const Arguments& arguments, const std::string& flag);
  /// Throws UsageError.
  [[nodiscard]] host::Settings read() const;

  std::string relays;
  std::string tunnels;
  std::string key_file;
};

}  // namespace ibrelay::cli
