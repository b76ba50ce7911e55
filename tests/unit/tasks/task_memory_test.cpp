#include "worker/task_memory.hpp"

#include <cstdint>
#include <set>
#include <vector>

#include "support/catch.hpp"

namespace ibrelay::worker {
namespace {

TEST_CASE("tasks of one size start in different sets of the cache, and reuse each other's memory") {
  const std::size_t size = GENERATE(std::size_t{4096}, std::size_t{4160}, std::size_t{130});
  std::vector<void*> blocks;
  std::set<std::uintptr_t> offsets;
  while (blocks.size() < 64) {
    const auto address = reinterpret_cast<std::uintptr_t>(blocks.emplace_back(allocate_task(size)));
    REQUIRE(address % 64 == 0);
    offsets.insert(address % 4096);
  }
  CHECK(offsets.size() == 64);

  free_task(blocks[7], size);
  CHECK(allocate_task(size) == blocks[7]);
  for (void* block : blocks) free_task(block, size);
}

}  // namespace
}  // namespace ibrelay::worker
