#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace ibrelay::datapath {

/// Shares out one connection's staging memory, first fit. It allocates nothing after construction.
class Arena {
 public:
  Arena(std::uint64_t size, std::uint32_t most_blocks);

  /// The offset of a block of this length, which is not zero.
  std::optional<std::uint64_t> take(std::uint64_t length);
  void give_back(std::uint64_t offset, std::uint64_t length);

 private:
  struct Gap {
    std::uint64_t begin;
    std::uint64_t end;
  };
  /// In order, and never touching.
  std::vector<Gap> gaps_;
};

}  // namespace ibrelay::datapath
