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

  /// The queue that has this key, or else the vacant place where it belongs.
  Queue& operator[](std::uint32_t key) {
    constexpr std::uint32_t golden_ratio = 0x9e3779b1;
    std::uint32_t index = key * golden_ratio >> shift_;
    while (places_[index].key != key) [[unlikely]] {
        if (places_[index].is_vacant()) break;
        index = after(index);
      }
    return places_[index];
  }

  void add(std::uint32_t key, std::span<const std::uint64_t> ids) {
    if (++count_ > places_.size() / 2) {
      --shift_;
      for (const Queue& queue : std::exchange(places_, std::vector<Queue>(2 * places_.size()))) {
        if (!queue.is_vacant()) (*this)[queue.key] = queue;
      }
    }
    Queue& place = (*this)[key];
    IBRELAY_ASSERT(place.is_vacant() && ids.size() <= UINT16_MAX + 1U);
    place = {.key = key, .mask = static_cast<std::uint16_t>(ids.size() - 1), .ids = ids.data()};
  }

  void remove(std::uint32_t key) {
    Queue& place = (*this)[key];
    IBRELAY_ASSERT(!place.is_vacant());
    place = {};
    --count_;
    // The queues behind it may have passed over its place, where a search would now stop.
    for (std::uint32_t index = after(static_cast<std::uint32_t>(&place - places_.data()));
         !places_[index].is_vacant(); index = after(index)) {
      const Queue moved = std::exchange(places_[index], {});
      (*this)[moved.key] = moved;
    }
  }

 private:
  [[nodiscard]] std::uint32_t after(std::uint32_t index) const {
    return (index + 1) & (UINT32_MAX >> shift_);
  }

  /// The table has 2 to the power of (32 - shift_) places.
  std::uint32_t shift_ = 28;
  std::uint32_t count_ = 0;
  std::vector<Queue> places_{16};
};

}  // namespace ibrelay::mlx5
