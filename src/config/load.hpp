#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "config/problems.hpp"

// Turns files and flags into a validated Config. Bad input throws Invalid, which lists every
// problem.
namespace ibrelay::config {

/// Reads YAML that came from `file`. Flags replace its top-level keys.
Config parse(std::string_view yaml, const std::string& file, const std::vector<Flag>& flags = {});

struct File {
  std::string path;
  std::string text;
};

/// The configuration's files and flags, before they are parsed.
struct Source {
  /// The path of the file or folder. Empty if the flags make the one route.
  std::string path;
  std::string text;
  std::vector<Flag> flags;
  /// If `path` is a folder, these are its files in order, and `text` is empty.
  std::vector<File> files;
};

Source read_source(const std::string& path, const std::vector<Flag>& flags = {});
/// Reads and checks the settings. Host names are left unresolved, so this never blocks.
Config read(const Source& source);

/// The addresses of this machine's interfaces.
std::vector<Address> interface_addresses();

/// Looks up the names of listeners, sources and `http`, then repeats the checks that need their
/// addresses or this machine's. It may block.
void resolve_local_names(Config& config);

/// Calls read(), and then resolve_local_names().
Config load(const Source& source);

/// Every setting in effect, as YAML that reads back to the same Config.
std::string to_yaml(const Config& config);

}  // namespace ibrelay::config
