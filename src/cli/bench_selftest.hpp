#pragma once

#include "cli/command.hpp"

namespace ibrelay::cli {

Command bench_selftest_command();

}  // namespace ibrelay::cli
