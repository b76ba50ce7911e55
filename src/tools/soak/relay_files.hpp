#pragma once

#include <filesystem>
#include <string>

#include "tools/soak/settings.hpp"

namespace ibrelay::soak {

/// What each reload turns on or off. These settings take other paths through the relay: inline
/// sends, and transfers that are longer than the staging memory.
constexpr std::string_view other_inline_size = "32B";
constexpr std::string_view other_staging_size = "64KiB";

/// A private temporary folder with the relay's configuration, key and admin socket.
class RelayFiles {
 public:
  explicit RelayFiles(const Settings& settings);
  RelayFiles(const RelayFiles&) = delete;
  ~RelayFiles();

  void write_config(DataPath path, bool uses_other_settings) const;

  [[nodiscard]] std::string config() const { return folder_ / "relay.yaml"; }
  [[nodiscard]] std::string key() const { return folder_ / "tunnel.key"; }
  [[nodiscard]] std::string admin_socket() const { return folder_ / "admin.sock"; }

 private:
  const Settings& settings_;
  std::filesystem::path folder_;
};

}  // namespace ibrelay::soak
