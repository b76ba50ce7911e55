#include "tools/load/histogram.hpp"

#include <algorithm>
#include <bit>

namespace ibrelay::load {
namespace {

// A value's bucket is given by its eight leading bits and by how many bits follow them.
constexpr unsigned leading_bits = 8;
constexpr std::uint64_t buckets_per_doubling = 1U << (leading_bits - 1);

std::size_t bucket_of(std::uint64_t value) {
  const auto dropped = static_cast<unsigned>(std::bit_width(value >> leading_bits));
  return dropped * buckets_per_doubling + (value >> dropped);
}

std::uint64_t top_of_bucket(std::size_t bucket) {
  const std::uint64_t dropped = std::max<std::uint64_t>(bucket / buckets_per_doubling, 1) - 1;
  return ((bucket - dropped * buckets_per_doubling + 1) << dropped) - 1;
}

}  // namespace

void Histogram::record(std::chrono::nanoseconds duration) {
  const auto value = static_cast<std::uint64_t>(std::max<std::int64_t>(duration.count(), 0));
  const std::size_t bucket = bucket_of(value);
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  largest_ = std::max(largest_, value);
}

std::chrono::nanoseconds Histogram::quantile(unsigned per_mille) const {
  const std::uint64_t rank = (count_ * per_mille + 999) / 1000;
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) return std::chrono::nanoseconds(std::min(top_of_bucket(bucket), largest_));
  }
  return {};
}

}  // namespace ibrelay::load
