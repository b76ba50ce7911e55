#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

// The 40 bytes in front of a received datagram. RoCE v2 over IPv4 leaves the first 20 undefined,
// and puts its IP header in the rest.
namespace ibrelay {

inline constexpr std::size_t grh_size = 40;

using Grh = std::span<const std::uint8_t, grh_size>;
using Gid = std::array<std::uint8_t, 16>;

inline constexpr std::size_t ipv4_header_offset = 20;

/// The one's complement sum of the IPv4 header, which is zero if its checksum is right.
inline std::uint32_t ipv4_sum(Grh grh) {
  std::uint32_t sum = 0;
  for (std::size_t at = ipv4_header_offset; at < grh_size; at += 2) {
    sum += grh[at] * 256U + grh[at + 1];
  }
  return sum % 0xffff;
}

inline bool holds_ipv4(Grh grh) {
  if (grh[0] >> 4 != 6) return true;
  // The undefined bytes may look like IP version 6 by chance, but part of a real GID is very
  // unlikely to form an IPv4 header with a correct checksum.
  return grh[ipv4_header_offset] == 0x45 && ipv4_sum(grh) == 0;
}

/// Makes a GID from 16 bytes, or from the 4 of an IPv4 address, which RoCE maps into IPv6.
inline Gid gid_of(std::span<const std::uint8_t> address) {
  Gid gid{};
  gid[10] = gid[11] = 0xff;
  std::ranges::copy_backward(address, gid.end());
  return gid;
}

inline Gid gid_at(Grh grh, std::size_t ipv4_offset, std::size_t offset) {
  return gid_of(holds_ipv4(grh) ? grh.subspan(ipv4_offset, 4) : grh.subspan(offset, sizeof(Gid)));
}

inline Gid source_of(Grh grh) { return gid_at(grh, 32, 8); }
inline Gid destination_of(Grh grh) { return gid_at(grh, 36, 24); }

/// `source` must be of the header's own IP version.
inline void set_source(std::span<std::uint8_t, grh_size> grh, const Gid& source) {
  if (!holds_ipv4(grh)) return void(std::ranges::copy(source, &grh[8]));
  std::copy(source.end() - 4, source.end(), &grh[32]);
  grh[30] = grh[31] = 0;
  const std::uint32_t checksum = 0xffff - ipv4_sum(grh);
  grh[30] = static_cast<std::uint8_t>(checksum >> 8);
  grh[31] = static_cast<std::uint8_t>(checksum);
}

}  // namespace ibrelay
