#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <span>

#include "base/os/check.hpp"

namespace ibrelay::protocols {

/// An unsigned integer at a fixed offset in a message. The caller must check the message's length.
template <std::endian Order, std::unsigned_integral T, std::size_t Width = sizeof(T)>
struct Field {
  std::size_t offset = 0;

  [[nodiscard]] constexpr bool within(std::span<const std::byte> bytes) const {
    return bytes.size() >= offset + Width;
  }

  [[nodiscard]] constexpr T get(std::span<const std::byte> bytes) const {
    IBRELAY_CHECK(within(bytes));
    T value = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Width; ++i) {
      value |= static_cast<T>(std::to_integer<T>(bytes[offset + i]) << shift(i));
    }
    return value;
  }

  constexpr void set(std::span<std::byte> bytes, T value) const {
    IBRELAY_CHECK(within(bytes));
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Width; ++i) {
      bytes[offset + i] = static_cast<std::byte>(value >> shift(i));
    }
  }

  /// Lowers the value to `limit`, if it is higher.
  constexpr void cap(std::span<std::byte> bytes, T limit) const {
    if (get(bytes) > limit) set(bytes, limit);
  }

  constexpr void clear_bits(std::span<std::byte> bytes, T bits) const {
    set(bytes, static_cast<T>(get(bytes) & ~bits));
  }

 private:
  static constexpr std::size_t shift(std::size_t index) {
    return 8 * (Order == std::endian::little ? index : Width - 1 - index);
  }
};

template <std::unsigned_integral T, std::size_t Width = sizeof(T)>
using LittleEndian = Field<std::endian::little, T, Width>;

template <std::unsigned_integral T, std::size_t Width = sizeof(T)>
using BigEndian = Field<std::endian::big, T, Width>;

}  // namespace ibrelay::protocols
