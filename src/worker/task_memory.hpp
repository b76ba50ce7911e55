#pragma once

#include <cstddef>

// The memory of tasks. Those of one size lie side by side in arrays, an odd number of cache lines
// apart, so that the same line of each falls in a different set of the cache. On the heap, each
// would follow a provider's page-aligned rings, and so all would compete for the same few sets.
namespace ibrelay::worker {

/// The block starts at a cache line. Any thread may call these two.
void* allocate_task(std::size_t size);
/// The block is kept for the next task of that size.
void free_task(void* block, std::size_t size) noexcept;

}  // namespace ibrelay::worker
