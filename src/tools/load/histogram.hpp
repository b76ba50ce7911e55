#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace ibrelay::load {

/// Counts durations in bounded memory, each to within 1/128 of its value.
class Histogram {
 public:
  void record(std::chrono::nanoseconds duration);

  /// The least duration that `per_mille` thousandths of the samples do not exceed, rounded up.
  [[nodiscard]] std::chrono::nanoseconds quantile(unsigned per_mille) const;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  std::uint64_t largest_ = 0;
};

}  // namespace ibrelay::load
