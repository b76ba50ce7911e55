#pragma once

#include "config/load.hpp"

namespace ibrelay::cli {

/// Runs a relay on this thread until it stops: all in this process, or with engines in others.
int serve(const config::Source& source, bool supervise);

}  // namespace ibrelay::cli
