#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "config/load.hpp"

// The options through which a subcommand is given a configuration.
namespace ibrelay::cli {

Option config_option();
/// --config, then `extra`, then a flag for each key.
std::vector<Option> settings_options(const std::vector<Option>& extra = {});

config::Source read_source(const Arguments& arguments);

}  // namespace ibrelay::cli
