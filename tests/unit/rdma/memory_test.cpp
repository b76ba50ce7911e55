#include "ibrelay/memory.hpp"

#include <limits>
#include <random>
#include <vector>

#include "ibrelay/masked.hpp"
#include "support/catch.hpp"

namespace ibrelay {
namespace {

constexpr std::uint64_t all_bits = std::numeric_limits<std::uint64_t>::max();

/// A ripple-carry adder that drops the carry out of each boundary.
std::uint64_t add_bit_by_bit(std::uint64_t left, std::uint64_t right, std::uint64_t boundaries) {
  std::uint64_t sum = 0;
  std::uint64_t carry = 0;
  for (unsigned bit = 0; bit < 64; ++bit) {
    const std::uint64_t column = (left >> bit & 1) + (right >> bit & 1) + carry;
    sum |= (column & 1) << bit;
    carry = (boundaries >> bit & 1) != 0 ? 0 : column >> 1;
  }
  return sum;
}

/// A word that another writer overwrites with each of `other_writes`, one before each swap.
struct ContendedWord {
  std::uint64_t value = 0;
  std::vector<std::uint64_t> other_writes;
  std::size_t swaps = 0;

  std::uint64_t operator()(std::uint64_t expected, std::uint64_t desired) {
    if (swaps < other_writes.size()) value = other_writes[swaps];
    ++swaps;
    return value == expected ? std::exchange(value, desired) : value;
  }
};

TEST_CASE("adding fields agrees with an adder built bit by bit") {
  CHECK(add_fields(0x00ff'ffff, 0x0001'0001, 0x8080'8080) == 0x0000'ff00);
  CHECK(add_fields(all_bits, 2, 0) == 1);
  std::mt19937_64 random(1);
  for (int round = 0; round < 10'000; ++round) {
    const std::uint64_t left = random();
    const std::uint64_t right = random();
    std::uint64_t boundaries = random();
    for (int thinning = 0; thinning < round % 5; ++thinning) boundaries &= random();
    REQUIRE(add_fields(left, right, boundaries) == add_bit_by_bit(left, right, boundaries));
  }
}

TEST_CASE("a masked add applies once, to the word as it finally is") {
  ContendedWord word{.other_writes = {5, 0x01ff, 0x02ff}};
  CHECK(masked_fetch_add(std::ref(word), 0x0101, 0x8080) == 0x02ff);
  CHECK(word.value == 0x0300);
}

TEST_CASE("a masked swap compares and changes only the chosen bits") {
  const MaskedBits expected{.value = 0xff12, .mask = 0x00ff};
  const MaskedBits desired{.value = 0xabcd'ef00, .mask = 0x00f0'0f0f};

  SECTION("and outlasts changes to the others") {
    ContendedWord word{.other_writes = {0x1112, 0x7777'7712}};
    CHECK(masked_compare_swap(std::ref(word), expected, desired) == 0x7777'7712);
    CHECK(word.value == 0x77c7'7f10);
  }
  SECTION("and leaves a word that differs") {
    ContendedWord word{.value = 0xff13};
    CHECK(masked_compare_swap(std::ref(word), expected, desired) == 0xff13);
    CHECK(word.value == 0xff13);
    CHECK(word.swaps == 1);
  }
  SECTION("and gives up when another writer changes them first") {
    ContendedWord word{.other_writes = {0x1112, 0x1113}};
    CHECK(masked_compare_swap(std::ref(word), expected, desired) == 0x1113);
    CHECK(word.value == 0x1113);
  }
  SECTION("and always matches an empty mask") {
    ContendedWord word{.value = 0x1234};
    CHECK(masked_compare_swap(std::ref(word), {}, {all_bits, 0x00f0}) == 0x1234);
    CHECK(word.value == 0x12f4);
  }
}

TEST_CASE("a part of memory lies within the whole") {
  std::array<std::byte, 100> bytes{};
  const RegisteredSpan local(ibv_mr{.addr = bytes.data(), .length = 100, .lkey = 1, .rkey = 2});
  const RemoteMemory remote(0x1000, 100, 2);

  CHECK(local.subspan(40, 60).data() == &bytes[40]);
  CHECK(std::span<std::byte>(local.first(7)).size() == 7);
  CHECK(RemoteMemory(local.subspan(40, 60)) ==
        RemoteMemory(reinterpret_cast<std::uintptr_t>(&bytes[40]), 60, 2));
  CHECK(remote.subspan(40, 60) == RemoteMemory(0x1028, 60, 2));
  CHECK(remote.subspan(100, 0).size() == 0);
  CHECK_THROWS_WITH(remote.subspan(40, 20).subspan(1, 20),
                    ContainsSubstring("20 bytes at offset 1 do not fit in memory of 20 bytes"));

  using Range = std::pair<std::uint64_t, std::uint64_t>;
  for (const auto& range : {Range{0, 101}, {41, 60}, {101, 0}, {1, all_bits}, {all_bits, 2}}) {
    CHECK_THROWS_AS(local.subspan(range.first, range.second), Error);
    CHECK_THROWS_AS(remote.subspan(range.first, range.second), Error);
  }
}

TEST_CASE("an atomic word is whole and aligned") {
  const RemoteMemory remote(0x1004, 20, 9);
  CHECK(remote.word(12) == RemoteMemory(0x1010, 8, 9));
  CHECK_THROWS_WITH(remote.word(0), ContainsSubstring("align"));
  CHECK_THROWS_WITH(remote.subspan(0, 19).word(12), ContainsSubstring("do not fit"));
}

TEST_CASE("a handle travels as twenty bytes in network order") {
  const RemoteMemory handle(0x0102'0304'0506'0708, 0x090a'0b0c'0d0e'0f10, 0x1112'1314);
  const RemoteMemory::Encoded encoded = handle.encode();
  for (std::size_t index = 0; index < encoded.size(); ++index) {
    CHECK(std::to_integer<std::size_t>(encoded[index]) == index + 1);
  }
  std::vector<std::byte> padded(encoded.begin(), encoded.end());
  padded.resize(196);
  CHECK(RemoteMemory::decode(padded) == handle);
  CHECK_THROWS_WITH(RemoteMemory::decode(std::span(encoded).first(19)),
                    ContainsSubstring("19 came"));
  CHECK_THROWS_WITH(RemoteMemory::decode(std::vector(20, std::byte{0xff})),
                    ContainsSubstring("wraps"));
}

}  // namespace
}  // namespace ibrelay
