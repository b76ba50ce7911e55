#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace ibrelay::worker {

/// Shares out one connection's staging memory, first fit. It allocates nothing after construction.
class Arena {
 public:
  Arena(std::uint64_t size, std::uint32_t most_blocks);

  /// Takes a block and returns its offset, if there is room. `length` must not be zero.
  std::optional<std::uint64_t> take(std::uint64_t length);
  void give_back(std::uint64_t offset, std::uint64_t length);
  /// Starts again with this size. No block may be taken.
  void resize(std::uint64_t size);
  [[nodiscard]] bool is_unused() const {
    return gaps_.size() == 1 && gaps_.front().end - gaps_.front().begin == size_;
  }

 private:
  struct Gap {
    std::uint64_t begin;
    std::uint64_t end;
  };
  std::uint64_t size_;
  /// The free ranges, in order. No two are adjacent.
  std::vector<Gap> gaps_;
};

}  // namespace ibrelay::worker
