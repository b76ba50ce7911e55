#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "config/load.hpp"

// The options through which a subcommand is given a configuration.
namespace ibrelay::cli {

/// Returns --config, then `extra`, then a flag for each configuration key.
std::vector<Option> settings_options(const std::vector<Option>& extra = {});

/// Whether --config or a key's flag was given.
bool has_settings(const Arguments& arguments);
config::Source read_source(const Arguments& arguments);

}  // namespace ibrelay::cli
