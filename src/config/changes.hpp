#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"

// What a reload changes, and what it cannot.
namespace ibrelay::config {

/// Puts back the settings that only a restart can change, and names those that differed.
std::vector<std::string> keep_fixed_settings(Config& next, const Config& current);

/// Returns a line for each difference between a running relay's to_yaml() output and `next`.
std::vector<std::string> describe_changes(std::string_view running_yaml, const Config& next);

}  // namespace ibrelay::config
