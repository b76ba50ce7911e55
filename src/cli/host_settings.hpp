#pragma once

#include <fmt/format.h>

#include <cstdlib>

#include "cli/command.hpp"
#include "kinds/tunnel/library/settings.hpp"

// Reads a tunnel host's settings for `exec` and `doctor`: from flags, or else from the environment
// variables that the preload library reads.
namespace ibrelay::cli {

inline Option relay_option(std::string help) {
  return {.name = "--relay", .placeholder = "ADDRESS", .help = std::move(help), .repeatable = true};
}

inline std::string flag_or_variable(const Arguments& arguments, const std::string& flag,
                                    const char* variable) {
  if (arguments.has(flag)) return fmt::format("{}", fmt::join(arguments.all(flag), ","));
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

inline host::Settings read_host_settings(const Arguments& arguments) {
  try {
    return host::Settings::read(flag_or_variable(arguments, "--relay", host::relay_variable),
                                flag_or_variable(arguments, "--key-file", host::key_file_variable));
  } catch (const std::runtime_error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace ibrelay::cli
