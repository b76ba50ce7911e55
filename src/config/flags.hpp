#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "config/node.hpp"

// Every key is also a flag: max_message_size is --max-message-size, and log.level is --log-level.
namespace ibrelay::config {

struct FlagInfo {
  std::string name;
  std::string placeholder;
  std::string help;
  /// The default value for --help. Empty if there is none to show.
  std::string default_value;
  bool repeatable = false;
  /// The map that holds the flag's key: "routes", "log", or empty for the top level.
  std::string section;
  std::string key;
  std::vector<std::string> choices;
  bool may_be_map = false;
};

const std::vector<FlagInfo>& all_flags();

/// Writes the flags into `root`, replacing the keys that it has. Without a file, the route flags
/// define a single route. With a file, they are reported as a problem.
void apply_flags(const std::vector<Flag>& flags, Node& root, Problems& problems);

}  // namespace ibrelay::config
