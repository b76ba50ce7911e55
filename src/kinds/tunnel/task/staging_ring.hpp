#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/os/check.hpp"
#include "base/os/mailbox.hpp"
#include "base/os/pages.hpp"

namespace ibrelay::worker {

/// Memory that the devices of both of a lane's QPs know.
struct StagingArea {
  std::span<std::byte> bytes;
  std::uint32_t near_key = 0;
  std::uint32_t far_key = 0;
};

/// Shares out a staging area in blocks that come back in the order in which they were taken.
class StagingRing {
 public:
  struct Block {
    std::uint32_t offset = 0;
    /// Includes what was skipped at the end of the area to keep the block in one piece.
    std::uint32_t taken = 0;
  };

  explicit StagingRing(StagingArea area) : area_(area) {}

  [[nodiscard]] const StagingArea& area() const { return area_; }
  [[nodiscard]] std::uint32_t size() const {
    return static_cast<std::uint32_t>(area_.bytes.size());
  }
  [[nodiscard]] std::uint32_t used() const { return used_; }
  [[nodiscard]] std::uint64_t address(Block block) const {
    return reinterpret_cast<std::uintptr_t>(area_.bytes.data()) + block.offset;
  }

  std::optional<Block> take(std::uint32_t length) {
    length = os::round_up(length, os::cache_line);
    if (used_ == 0) next_ = 0;
    const std::uint32_t skipped = length > size() - next_ ? size() - next_ : 0;
    if (std::uint64_t{skipped} + length > size() - used_) return std::nullopt;
    const Block block{(next_ + skipped) % size(), skipped + length};
    next_ = (block.offset + length) % size();
    used_ += block.taken;
    return block;
  }
  void give_back(Block block) {
    IBRELAY_CHECK(block.taken <= used_);
    used_ -= block.taken;
  }

 private:
  StagingArea area_;
  std::uint32_t next_ = 0;
  std::uint32_t used_ = 0;
};

}  // namespace ibrelay::worker
