#pragma once

#include <string>

#include "tools/load/sweep.hpp"

namespace ibrelay::load {

/// A table for each quantity, with a row for each size and the targets side by side.
std::string to_tables(const Sweep& sweep, const Report& report);
/// The results as JSON. Fields may be added within a version, but none changes or goes.
std::string to_json(const Sweep& sweep, const Report& report);

}  // namespace ibrelay::load
