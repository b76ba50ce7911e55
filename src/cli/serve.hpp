#pragma once

#include "config/load.hpp"

namespace ibrelay::cli {

/// Runs a relay on this thread until it stops, and returns the exit status. With `supervise`, the
/// traffic is carried by engines in other processes.
int serve(const config::Source& source, bool supervise);

}  // namespace ibrelay::cli
