#include "kinds/staged/task/arena.hpp"

#include <algorithm>

#include <utility>
#include "base/os/check.hpp"

namespace ibrelay::worker {

Arena::Arena(std::uint64_t size, std::uint32_t most_blocks) : size_(size) {
  gaps_.reserve(most_blocks + 1);
  gaps_.push_back({0, size});
}

void Arena::resize(std::uint64_t size) {
  IBRELAY_CHECK(is_unused());
  size_ = size;
  last_freed_ = {};
  gaps_.assign(1, {0, size});
}

bool Arena::is_unused() const {
  std::uint64_t free = last_freed_.length;
  for (const Gap& gap : gaps_) free += gap.end - gap.begin;
  return free == size_;
}

[[gnu::noinline]] std::uint64_t Arena::take_from_gaps(std::uint64_t length) {
  if (last_freed_.length != 0) merge_last_freed();
  const auto gap = std::ranges::find_if(
      gaps_, [length](const Gap& each) { return each.end - each.begin >= length; });
  if (gap == gaps_.end()) return no_room;
  const std::uint64_t offset = gap->begin;
  gap->begin += length;
  if (gap->begin == gap->end) gaps_.erase(gap);
  return offset;
}

[[gnu::noinline]] void Arena::merge_last_freed() {
  const std::uint64_t offset = last_freed_.offset;
  const std::uint64_t length = std::exchange(last_freed_.length, 0);
  // There are few gaps, since blocks mostly come back in order.
  const auto after =
      std::ranges::find_if(gaps_, [offset](const Gap& each) { return each.begin >= offset; });
  // The block lies within the arena, and no part of it is free already.
  IBRELAY_CHECK(length != 0 && offset + length <= (after != gaps_.end() ? after->begin : size_));
  IBRELAY_CHECK(after == gaps_.begin() || (after - 1)->end <= offset);
  const bool joins_before = after != gaps_.begin() && (after - 1)->end == offset;
  const bool joins_after = after != gaps_.end() && after->begin == offset + length;
  if (joins_before && joins_after) {
    (after - 1)->end = after->end;
    gaps_.erase(after);
  } else if (joins_before) {
    (after - 1)->end += length;
  } else if (joins_after) {
    after->begin = offset;
  } else {
    IBRELAY_CHECK(gaps_.size() < gaps_.capacity());
    gaps_.insert(after, {offset, offset + length});
  }
}

}  // namespace ibrelay::worker
