#include "cli/host_settings.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>

#include "tools/hosts/hosts_file.hpp"

namespace ibrelay::cli {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string flag_or_variable(const Arguments& arguments, const std::string& flag,
                             const char* name) {
  return arguments.has(flag) ? fmt::format("{}", fmt::join(arguments.all(flag), ","))
                             : variable(name);
}

std::string hosts_path(const Arguments& arguments) {
  std::string path = flag_or_variable(arguments, "--hosts", hosts::path_variable);
  // A default file that cannot be examined is read anyway, so that the user learns why.
  std::error_code error;
  if (!path.empty() || (!std::filesystem::exists(hosts::default_path, error) && !error))
    return path;
  return hosts::default_path;
}

}  // namespace

Option relay_option(std::string help) {
  return {.name = "--relay", .placeholder = "ADDRESS", .help = std::move(help), .repeatable = true};
}

Option hosts_option() {
  return {.name = "--hosts",
          .placeholder = "FILE",
          .help = fmt::format("What ibrelay hosts printed; else {} [{}]", hosts::path_variable,
                              hosts::default_path)};
}

bool has_hosts_file(const Arguments& arguments) { return !hosts_path(arguments).empty(); }

std::string HostVariables::find_key_file(const Arguments& arguments, const std::string& flag) {
  std::string path = flag_or_variable(arguments, flag, host::key_file_variable);
  if (!path.empty() || !has_hosts_file(arguments)) return path;
  return hosts::File::read(hosts_path(arguments)).key_file;
}

HostVariables HostVariables::find(const Arguments& arguments) {
  HostVariables found{.key_file = find_key_file(arguments, "--key-file")};
  if (arguments.has("--relay") || !arguments.has("--hosts")) {
    found.relays = flag_or_variable(arguments, "--relay", host::relay_variable);
  }
  if (!found.relays.empty()) return found;
  found.tunnels = has_hosts_file(arguments)
                      ? host::encode(hosts::File::read(hosts_path(arguments)).tunnels)
                      : variable(host::tunnels_variable);
  return found;
}

host::Settings HostVariables::read() const {
  if (relays.empty() && tunnels.empty()) {
    throw UsageError(fmt::format(
        "no relay is known; copy what ibrelay hosts prints on the relay to {}, or give the "
        "relay's address on this host's fabric in --relay or {}",
        hosts::default_path, host::relay_variable));
  }
  try {
    return host::Settings::read(relays, tunnels, key_file);
  } catch (const std::runtime_error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace ibrelay::cli
