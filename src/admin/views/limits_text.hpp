#pragma once

#include <span>
#include <string>

#include "control/status/status.hpp"

namespace ibrelay::admin {

/// A table of runtime limits, after a blank line. It is empty if there are none.
std::string limits_text(std::span<const control::RuntimeLimit> limits);

}  // namespace ibrelay::admin
