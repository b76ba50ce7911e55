#include "tools/load/one_sided.hpp"

#include <algorithm>
#include <set>
#include <vector>

#include "support/catch.hpp"

namespace ibrelay::load {
namespace {

/// A server's memory with two slots, and the write of round 5 on its way to the second.
struct Written {
  Written() { std::ranges::copy(payload, landed.begin()); }

  void check() { target.check_write(5, counts); }

  Plan plan{.size = 300, .seed = GENERATE(range(1U, 9U))};
  std::vector<std::byte> memory = std::vector<std::byte>(OneSidedTarget::bytes(plan, 1));
  OneSidedTarget target{plan, memory};
  Round::Transfer write = Round(plan, 5).write;
  std::span<std::byte> payload = std::span(memory).subspan(64 + write.source, write.size);
  std::span<std::byte> landed =
      std::span(memory).subspan(OneSidedTarget::bytes(plan, 0) + write.offset, write.size);
  Counts counts;
};

TEST_CASE_METHOD(Written, "a write is counted once, and then leaves nothing for a lost one") {
  check();
  CHECK(counts.writes == 1);
  CHECK(counts.bytes == write.size);
  CHECK_THROWS_WITH(check(), ContainsSubstring("RDMA write") && ContainsSubstring("byte 0 of"));
}

TEST_CASE_METHOD(Written, "a write with any byte missing is noticed") {
  for (std::byte& byte : landed) {
    const std::byte right = std::exchange(byte, {});
    CHECK_THROWS_AS(check(), FaultError);
    byte = right;
  }
}

TEST_CASE_METHOD(Written, "a write beyond its range is noticed") {
  *(landed.data() + landed.size()) = std::byte{1};
  CHECK_THROWS_WITH(check(), ContainsSubstring("after its range"));
  *(landed.data() - 1) = std::byte{1};
  CHECK_THROWS_WITH(check(), ContainsSubstring("before its range"));
}

TEST_CASE("varied sizes reach both limits, and every power of two between them") {
  const Plan plan{.size = 65536, .seed = 1, .varied = true};
  std::set<std::size_t> sizes;
  for (std::uint64_t number = 0; number < 1000; ++number) sizes.insert(size_of(plan, number));
  CHECK(*sizes.begin() == header_size);
  CHECK(*sizes.rbegin() == plan.size);
  for (std::size_t size = header_size; size < plan.size; size *= 2) {
    CHECK(*sizes.upper_bound(size) < 2 * size);
  }
}

}  // namespace
}  // namespace ibrelay::load
