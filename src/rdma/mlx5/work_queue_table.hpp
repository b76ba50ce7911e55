#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/os/assert.hpp"

namespace ibrelay::mlx5 {

/// The work queues that complete on one CQ: a hash table with linear probing, at most half full.
/// A standard one would cost a division and two more cache misses for each completion.
class WorkQueueTable {
 public:
  struct Queue {
    static constexpr std::uint32_t vacant = UINT32_MAX;

    [[nodiscard]] bool is_vacant() const { return key == vacant; }

    std::uint32_t key = vacant;
    std::uint16_t mask = 0;
    /// Receives complete in order, so only sends need their position from the card.
    std::uint16_t next_receive = 0;
    const std::uint64_t* ids = nullptr;
  };

  /// The queue that has this key, or else the vacant slot where it belongs.
  Queue& operator[](std::uint32_t key) {
    constexpr std::uint32_t golden_ratio = 0x9e3779b1;
    std::uint32_t index = key * golden_ratio >> shift_;
    while (slots_[index].key != key) [[unlikely]] {
        if (slots_[index].is_vacant()) break;
        index = after(index);
      }
    return slots_[index];
  }

  void add(std::uint32_t key, std::span<const std::uint64_t> ids) {
    if (++count_ > slots_.size() / 2) {
      --shift_;
      for (const Queue& queue : std::exchange(slots_, std::vector<Queue>(2 * slots_.size()))) {
        if (!queue.is_vacant()) (*this)[queue.key] = queue;
      }
    }
    Queue& slot = (*this)[key];
    IBRELAY_ASSERT(slot.is_vacant() && ids.size() <= UINT16_MAX + 1U);
    slot = {.key = key, .mask = static_cast<std::uint16_t>(ids.size() - 1), .ids = ids.data()};
  }

  void remove(std::uint32_t key) {
    Queue& slot = (*this)[key];
    IBRELAY_ASSERT(!slot.is_vacant());
    slot = {};
    --count_;
    // Reinsert the queues that follow, since a search for one of them would stop at the new gap.
    for (std::uint32_t index = after(static_cast<std::uint32_t>(&slot - slots_.data()));
         !slots_[index].is_vacant(); index = after(index)) {
      const Queue moved = std::exchange(slots_[index], {});
      (*this)[moved.key] = moved;
    }
  }

 private:
  [[nodiscard]] std::uint32_t after(std::uint32_t index) const {
    return (index + 1) & (UINT32_MAX >> shift_);
  }

  /// The table has 2 to the power of (32 - shift_) slots.
  std::uint32_t shift_ = 28;
  std::uint32_t count_ = 0;
  std::vector<Queue> slots_{16};
};

}  // namespace ibrelay::mlx5
