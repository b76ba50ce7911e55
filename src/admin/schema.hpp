#pragma once

#include <string>

namespace ibrelay::admin {

/// A JSON Schema of the configuration, for editors. It knows keys and words, but not ranges.
std::string configuration_schema();

}  // namespace ibrelay::admin
