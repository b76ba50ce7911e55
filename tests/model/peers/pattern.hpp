#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "fabric/random.hpp"

namespace ibrelay::model {

using Bytes = std::vector<std::byte>;

/// The dice for one item of a series, which both ends can throw for themselves.
inline Random dice_for(std::uint64_t series, std::uint32_t item) {
  return Random(Random(series).next() + item);
}

inline Bytes pattern(Random dice, std::size_t size) {
  Bytes bytes(size);
  for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = dice.next();
    std::memcpy(&bytes[offset], &word, std::min(sizeof(word), size - offset));
  }
  return bytes;
}

inline bool same_bytes(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.size() == other.size() &&
         (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

inline Bytes bytes_of(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

}  // namespace ibrelay::model
