#pragma once

#include <string>

#include "config/config.hpp"

namespace ibrelay::cli {

/// Runs a relay on this thread until it stops. `config_path` is empty if flags gave the routes.
int serve(const config::Config& config, const std::string& config_path);

}  // namespace ibrelay::cli
