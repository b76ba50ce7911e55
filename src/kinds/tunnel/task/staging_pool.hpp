#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>

#include "base/os/check.hpp"

namespace ibrelay::worker {

/// Shares out memory in runs of its 64 equal units. It gives the lowest run that is free, which is
/// also the likeliest to be in the cache.
class StagingPool {
 public:
  static constexpr std::uint32_t unit_count = 64;
  struct Block {
    std::uint8_t first = 0;
    std::uint8_t units = 0;
  };

  explicit StagingPool(std::span<std::byte> bytes)
      : base_(bytes.data()), unit_(static_cast<std::uint32_t>(bytes.size() / unit_count)) {}

  [[nodiscard]] std::uint64_t size() const { return std::uint64_t{unit_} * unit_count; }
  [[nodiscard]] bool is_unused() const { return free_ == ~std::uint64_t{0}; }
  [[nodiscard]] std::byte* at(Block block) const {
    return base_ + std::size_t{block.first} * unit_;
  }

  /// `length` must be from 1 to size().
  std::optional<Block> take(std::uint32_t length) {
    const std::uint32_t units = (length - 1) / unit_ + 1;
    IBRELAY_CHECK(units <= unit_count);
    // A bit stays set only if a free run of `run` units starts there.
    std::uint64_t starts = free_;
    for (std::uint32_t run = 1, step = 0; run < units; run += step) {
      step = std::min(run, units - run);
      starts &= starts >> step;
    }
    if (starts == 0) return std::nullopt;
    const Block block{static_cast<std::uint8_t>(std::countr_zero(starts)),
                      static_cast<std::uint8_t>(units)};
    free_ &= ~bits_of(block);
    return block;
  }
  void give_back(Block block) {
    IBRELAY_CHECK((free_ & bits_of(block)) == 0);
    free_ |= bits_of(block);
  }

 private:
  static std::uint64_t bits_of(Block block) {
    return ~std::uint64_t{0} >> (unit_count - block.units) << block.first;
  }

  std::byte* base_;
  std::uint32_t unit_;
  std::uint64_t free_ = ~std::uint64_t{0};
};

/// Registered memory into which lanes read. Descriptors have a pool of their own, so that they can
/// never take the room that their payloads need.
struct TunnelStaging {
  enum Use : std::uint8_t { payloads, descriptors };
  static constexpr std::uint32_t descriptor_bytes = 64U << 10;

  /// The last `descriptor_bytes` of `bytes` are for descriptors.
  TunnelStaging(std::span<std::byte> bytes, std::uint32_t on_near, std::uint32_t on_far)
      : near_key(on_near),
        far_key(on_far),
        pools{StagingPool(bytes.first(bytes.size() - descriptor_bytes)),
              StagingPool(bytes.last(descriptor_bytes))} {}

  std::uint32_t near_key;
  std::uint32_t far_key;
  std::array<StagingPool, 2> pools;
};

}  // namespace ibrelay::worker
