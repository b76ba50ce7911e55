#include "kinds/staged/task/arena.hpp"

#include <algorithm>

#include "base/os/check.hpp"

namespace ibrelay::worker {

Arena::Arena(std::uint64_t size, std::uint32_t most_blocks) : size_(size) {
  gaps_.reserve(most_blocks + 1);
  gaps_.push_back({0, size});
}

void Arena::resize(std::uint64_t size) {
  IBRELAY_CHECK(is_unused());
  size_ = gaps_.front().end = size;
}

std::optional<std::uint64_t> Arena::take(std::uint64_t length) {
  IBRELAY_CHECK(length != 0);
  const auto gap = std::ranges::find_if(
      gaps_, [length](const Gap& each) { return each.end - each.begin >= length; });
  if (gap == gaps_.end()) return std::nullopt;
  const std::uint64_t offset = gap->begin;
  gap->begin += length;
  if (gap->begin == gap->end) gaps_.erase(gap);
  return offset;
}

void Arena::give_back(std::uint64_t offset, std::uint64_t length) {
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
