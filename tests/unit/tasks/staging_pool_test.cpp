#include "kinds/tunnel/task/staging_pool.hpp"

#include <random>
#include <vector>

#include "support/catch.hpp"

namespace ibrelay::worker {

TEST_CASE("a staging pool gives the lowest free run, and refuses only if there is none") {
  constexpr std::uint32_t unit = 64;
  std::mt19937 random(GENERATE(range(1U, 21U)));
  std::vector<std::byte> memory(std::size_t{unit} * StagingPool::unit_count);
  StagingPool pool(memory);
  std::string units(StagingPool::unit_count, '.');
  std::vector<StagingPool::Block> taken;
  for (int step = 0; step < 500; ++step) {
    if (!taken.empty() && random() % 2 == 0) {
      std::swap(taken[random() % taken.size()], taken.back());
      pool.give_back(taken.back());
      units.replace(taken.back().first, taken.back().units, taken.back().units, '.');
      taken.pop_back();
      continue;
    }
    const auto length = static_cast<std::uint32_t>(1 + random() % (memory.size() >> random() % 5));
    const std::size_t needed = (length + unit - 1) / unit;
    const std::size_t first = units.find(std::string(needed, '.'));
    const std::optional<StagingPool::Block> block = pool.take(length);
    REQUIRE(block.has_value() == (first != std::string::npos));
    if (!block) continue;
    REQUIRE((pool.at(*block) == &memory[first * unit] && block->units == needed));
    units.replace(first, needed, needed, '#');
    taken.push_back(*block);
  }
  CHECK(pool.is_unused() == taken.empty());
}

}  // namespace ibrelay::worker
