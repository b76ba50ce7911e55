#pragma once

#include <cstdint>
#include <vector>

#include "base/os/check.hpp"

namespace ibrelay::worker {

/// Shares out one connection's staging memory. The block that was freed last is reused first if it
/// has the right length, since it is the likeliest to be in the cache. Otherwise the first gap that
/// fits is used. The arena allocates nothing after construction.
class Arena {
 public:
  Arena(std::uint64_t size, std::uint32_t most_blocks);

  static constexpr std::uint64_t no_room = UINT64_MAX;

  /// Takes a block and returns its offset, or else no_room. `length` must not be zero.
  std::uint64_t take(std::uint64_t length) {
    IBRELAY_CHECK(length != 0);
    if (length != last_freed_.length) return take_from_gaps(length);
    last_freed_.length = 0;
    return last_freed_.offset;
  }
  void give_back(std::uint64_t offset, std::uint64_t length) {
    if (last_freed_.length != 0) merge_last_freed();
    last_freed_ = {offset, length};
  }
  /// Starts again with this size. No block may be taken.
  void resize(std::uint64_t size);
  [[nodiscard]] bool is_unused() const;

 private:
  struct Block {
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
  };
  struct Gap {
    std::uint64_t begin;
    std::uint64_t end;
  };

  std::uint64_t take_from_gaps(std::uint64_t length);
  void merge_last_freed();

  /// It is free, but not yet among the gaps. Its length is zero if there is none.
  Block last_freed_;
  /// The other free ranges, in order. No two are adjacent.
  std::vector<Gap> gaps_;
  std::uint64_t size_;
};

}  // namespace ibrelay::worker
