#pragma once

#include <string>

namespace ibrelay::admin {

/// Returns a JSON Schema of the configuration, for editors. It checks the names of keys and
/// enumerated values, but not numeric ranges.
std::string configuration_schema();

}  // namespace ibrelay::admin
