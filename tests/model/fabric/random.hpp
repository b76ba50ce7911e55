#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>

namespace ibrelay::model {

using Duration = std::chrono::nanoseconds;

/// SplitMix64. The standard distributions differ between libraries, and a seed must replay on all.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  /// Both ends are included.
  std::uint32_t between(std::uint32_t low, std::uint32_t high) {
    return low + static_cast<std::uint32_t>(next() % (std::uint64_t{high} - low + 1));
  }
  std::size_t index(std::size_t size) { return next() % size; }
  bool percent(unsigned chance) { return chance > 0 && next() % 100 < chance; }
  Duration up_to(Duration most) {
    return Duration(next() % (static_cast<std::uint64_t>(most.count()) + 1));
  }
  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[index(values.size())];
  }

 private:
  std::uint64_t state_;
};

}  // namespace ibrelay::model
