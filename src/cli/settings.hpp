#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "config/config.hpp"

// The options through which a subcommand is given a configuration.
namespace ibrelay::cli {

Option config_option();
/// --config, then `extra`, then a flag for each key.
std::vector<Option> settings_options(const std::vector<Option>& extra = {});

/// Empty if there is no --config.
std::string config_path(const Arguments& arguments);
/// From the file and the flags. It looks up no name.
config::Config read_settings(const Arguments& arguments);

}  // namespace ibrelay::cli
