#pragma once

#include "engine_bench/load.hpp"

namespace ibrelay::bench {

/// Builds the idle and the busy connections, and returns how many bytes the process has mapped for
/// them, heap included. A real device would pin all of the buffers.
std::uint64_t measure_footprint(Ends ends, const Options& options);

}  // namespace ibrelay::bench
