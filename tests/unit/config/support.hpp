#pragma once

#include <string>
#include <vector>

#include "config/load.hpp"
#include "support/temporary_folder.hpp"

namespace ibrelay::config::testing {

/// A file whose one route has `keys` from line 4 on.
inline std::string route_with(const std::vector<std::string>& keys) {
  std::string yaml = "routes:\n  - listen: 192.0.2.1:7471\n    to: 198.51.100.2:7471\n";
  for (const std::string& key : keys) yaml += "    " + key + '\n';
  return yaml;
}

/// A line of `routes`.
inline std::string route_between(const std::string& listen, const std::string& to) {
  return "- {listen: '" + listen + "', to: '" + to + "'}\n";
}

/// The path of a tunnel's key file, which holds `secret` until the next call.
inline std::string key_file_with(std::string_view secret = "0123456789abcdef") {
  static const TemporaryFolder folder;
  folder.add("tunnel.key", secret);
  return folder.path() + "/tunnel.key";
}

inline Config accepted(const std::string& yaml) { return parse(yaml, "relay.yaml"); }

/// The message of the Invalid that `step` throws, or else "accepted".
template <typename Step>
std::string complaint_of(const Step& step) {
  try {
    step();
    return "accepted";
  } catch (const Invalid& error) {
    return error.what();
  }
}

inline std::string refusal(const std::string& yaml) {
  return complaint_of([&] { accepted(yaml); });
}

}  // namespace ibrelay::config::testing
