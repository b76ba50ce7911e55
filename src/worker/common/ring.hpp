#pragma once

#include <bit>
#include <cstdint>
#include <memory>

#include <utility>
#include "base/os/check.hpp"

namespace ibrelay::worker {

/// A first-in, first-out queue whose owner knows that it never holds more than its capacity.
/// Positions run freely and are masked on access, so differences survive wraparound.
template <typename Value>
class Ring {
 public:
  /// The values by position, for a loop that keeps it in registers.
  struct View {
    Value* values;
    std::uint32_t mask;

    Value& operator[](std::uint32_t position) const { return values[position & mask]; }
  };

  explicit Ring(std::uint32_t capacity, std::uint32_t first_position = 0)
      : values_(std::make_unique<Value[]>(std::bit_ceil(capacity))),
        mask_(std::bit_ceil(capacity) - 1),
        begin_(first_position),
        end_(first_position) {}

  [[nodiscard]] bool empty() const { return begin_ == end_; }
  [[nodiscard]] std::uint32_t size() const { return end_ - begin_; }
  [[nodiscard]] std::uint32_t begin_position() const { return begin_; }
  [[nodiscard]] std::uint32_t end_position() const { return end_; }

  const Value& at(std::uint32_t position) const {
    IBRELAY_CHECK(position - begin_ < size());
    return values_[position & mask_];
  }
  Value& at(std::uint32_t position) {
    return const_cast<Value&>(std::as_const(*this).at(position));
  }
  const Value& front() const { return at(begin_); }
  void push(Value value) {
    IBRELAY_CHECK(size() <= mask_);
    values_[end_++ & mask_] = value;
  }
  Value pop() {
    IBRELAY_CHECK(!empty());
    return values_[begin_++ & mask_];
  }

  [[nodiscard]] View view() { return {values_.get(), mask_}; }
  /// Appends the values that were written past the end through a view.
  void grow(std::uint32_t count) {
    IBRELAY_CHECK(size() + count <= mask_ + 1);
    end_ += count;
  }
  void drop(std::uint32_t count) {
    IBRELAY_CHECK(count <= size());
    begin_ += count;
  }

  /// How many values lead up to and include the one whose position ends in these 16 bits.
  [[nodiscard]] std::uint32_t count_through(std::uint16_t sequence) const {
    const std::uint32_t count = static_cast<std::uint16_t>(sequence - begin_) + 1U;
    IBRELAY_CHECK(count <= size());
    return count;
  }

 private:
  std::unique_ptr<Value[]> values_;
  std::uint32_t mask_;
  std::uint32_t begin_;
  std::uint32_t end_;
};

}  // namespace ibrelay::worker
