#pragma once

#include "cli/command.hpp"

namespace ibrelay::cli {

/// `ibrelay check --diff`: prints what a reload would change in the running relay.
int print_reload_changes(const Arguments& arguments);

}  // namespace ibrelay::cli
