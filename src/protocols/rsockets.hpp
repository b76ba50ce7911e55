#pragma once

#include <cstdint>

#include "protocols/wire.hpp"

namespace ibrelay::protocols {

/// Whether a connect request comes from librdmacm's rsockets, which no adapter carries. The layout
/// is that of `rs_conn_data` in librdmacm/rsocket.c.
inline bool is_rsockets(std::span<const std::byte> private_data) {
  constexpr BigEndian<std::uint8_t> version{0};
  constexpr BigEndian<std::uint8_t> flags{1};
  constexpr Field<std::endian::big, std::uint32_t, 3> reserved{4};
  constexpr BigEndian<std::uint32_t> table_entries{20};
  constexpr BigEndian<std::uint32_t> buffer_length{36};
  return buffer_length.within(private_data) && version.get(private_data) == 1 &&
         flags.get(private_data) <= 3 && reserved.get(private_data) == 0 &&
         table_entries.get(private_data) == 2 && buffer_length.get(private_data) != 0;
}

}  // namespace ibrelay::protocols
