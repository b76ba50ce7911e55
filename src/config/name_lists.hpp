#pragma once

#include "config/key.hpp"

// Lists of the names by which a storage protocol knows hosts and subsystems.
namespace ibrelay::config {

/// Reads a list that is not empty. A name that is repeated is kept once.
std::vector<std::string> read_names(const Node& node, Problems& problems);
Node show_names(const std::vector<std::string>& names);

}  // namespace ibrelay::config
