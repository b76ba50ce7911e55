#include "kinds/staged/task/arena.hpp"

#include "support/catch.hpp"

namespace ibrelay::worker {
namespace {

TEST_CASE("the staging that was freed last is reused first") {
  Arena arena(400, 4);
  for (const std::uint64_t offset : {0U, 100U, 200U}) REQUIRE(arena.take(100) == offset);
  arena.give_back(0, 100);
  arena.give_back(200, 100);
  CHECK(arena.take(100) == 200);
  CHECK(arena.take(100) == 0);
}

TEST_CASE("the staging that was freed last joins its neighbours for a request of another length") {
  Arena arena(300, 3);
  for (const std::uint64_t offset : {0U, 100U, 200U}) REQUIRE(arena.take(100) == offset);
  arena.give_back(0, 100);
  arena.give_back(200, 100);
  CHECK(arena.take(200) == Arena::no_room);
  CHECK_FALSE(arena.is_unused());
  arena.give_back(100, 100);
  CHECK(arena.is_unused());
  CHECK(arena.take(300) == 0);
  CHECK(arena.take(100) == Arena::no_room);
}

}  // namespace
}  // namespace ibrelay::worker
