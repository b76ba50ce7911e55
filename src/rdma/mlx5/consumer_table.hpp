#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/os/assert.hpp"
#include "rdma/mlx5/consumer.hpp"

namespace ibrelay::mlx5 {

/// The consumers of one CQ's send queues, or of its receive queues, by QP number. It is a hash
/// table with linear probing, at most half full. A standard one would cost a division and two more
/// cache misses for each completion. Every call on one table must give the same direction.
class ConsumerTable {
 public:
  /// For a QP that has no consumer, this gives one that ignores its CQEs.
  [[gnu::always_inline]] Consumer& find(Direction direction, std::uint32_t qp_number) {
    Consumer& first = *slots_[home_of(qp_number)];
    if (key_of(first, direction) == qp_number) [[likely]]
      return first;
    return *slots_[index_of(direction, qp_number)];
  }

  void add(Direction direction, std::uint32_t qp_number, Consumer& consumer) {
    if (++count_ > size_ / 2) {
      size_ *= 2;
      for (Consumer* each : std::exchange(slots_, std::vector<Consumer*>(size_, &vacant))) {
        if (each != &vacant) insert(direction, *each);
      }
    }
    IBRELAY_ASSERT(key_of(consumer, direction) == Consumer::no_qp);
    key_of(consumer, direction) = qp_number;
    insert(direction, consumer);
  }

  void remove(Direction direction, std::uint32_t qp_number) {
    std::size_t index = index_of(direction, qp_number);
    IBRELAY_ASSERT(slots_[index] != &vacant);
    key_of(*std::exchange(slots_[index], &vacant), direction) = Consumer::no_qp;
    --count_;
    // Reinsert those that follow, since a search for one of them would stop at the new gap.
    for (index = after(index); slots_[index] != &vacant; index = after(index)) {
      insert(direction, *std::exchange(slots_[index], &vacant));
    }
  }

 private:
  class Vacant final : public Consumer {
    void on_message(const Completion& /*entry*/, Batch& /*batch*/) override {}
    void on_sent(const Completion& /*entry*/, Batch& /*batch*/) override {}
    void on_other(const Completion& /*entry*/, Batch& /*batch*/) override {}
  };

  static std::uint32_t& key_of(Consumer& consumer, Direction direction) {
    return consumer.qp_numbers_[static_cast<std::size_t>(direction)];
  }
  [[nodiscard]] std::size_t home_of(std::uint32_t qp_number) const {
    constexpr std::uint32_t golden_ratio = 0x9e3779b1;
    const std::uint32_t hash = qp_number * golden_ratio;
    return hash * size_ >> 32;
  }
  /// The slot that has this QP's consumer, or else the vacant one where it belongs.
  [[nodiscard, gnu::noinline]] std::size_t index_of(Direction direction,
                                                    std::uint32_t qp_number) const {
    std::size_t index = home_of(qp_number);
    while (slots_[index] != &vacant && key_of(*slots_[index], direction) != qp_number)
      index = after(index);
    return index;
  }
  [[nodiscard]] std::size_t after(std::size_t index) const { return (index + 1) & (size_ - 1); }
  void insert(Direction direction, Consumer& consumer) {
    Consumer*& slot = slots_[index_of(direction, key_of(consumer, direction))];
    IBRELAY_ASSERT(slot == &vacant);
    slot = &consumer;
  }

  static Vacant vacant;

  std::uint64_t size_ = 16;
  std::vector<Consumer*> slots_ = std::vector<Consumer*>(size_, &vacant);
  std::uint32_t count_ = 0;
};

inline constinit ConsumerTable::Vacant ConsumerTable::vacant;

}  // namespace ibrelay::mlx5
