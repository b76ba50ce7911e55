#pragma once

#include <algorithm>
#include <optional>

#include "cm/messages.hpp"

namespace ibrelay::control {

/// The room for private data in a connect request. An IP address takes 36 bytes of it. Accepts
/// and rejects have the same room in every family.
inline std::size_t connect_data_room(cm::Transport transport, const Address& destination) {
  constexpr std::size_t ip_header = 36;
  const std::size_t whole = transport == cm::Transport::reliable ? 92 : 216;
  return destination.family() == AF_IB ? whole : whole - ip_header;
}

inline bool is_blank(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

/// The data cut to fit `room`, or absent if it cannot be. Only the zeros with which events pad
/// private data may be cut.
inline std::optional<cm::PrivateData> fit_into(const cm::PrivateData& data, std::size_t room) {
  const std::span<const std::byte> bytes = data.bytes();
  if (bytes.size() <= room) return data;
  if (!is_blank(bytes.subspan(room))) return std::nullopt;
  return cm::PrivateData(bytes.first(room));
}

/// Whether `data` is `original` with the zeros that events add.
inline bool is_padded_copy(const cm::PrivateData& data, const cm::PrivateData& original) {
  const std::optional<cm::PrivateData> cut = fit_into(data, original.bytes().size());
  return cut && std::ranges::equal(cut->bytes(), original.bytes());
}

/// Whether a connect request to a GID carries these bytes unchanged. Linux zeroes the first, and
/// takes the request for an IP one if the second begins with an IP version.
inline bool suits_native_request(const cm::PrivateData& data) {
  const std::span<const std::byte> bytes = data.bytes();
  const unsigned ip_version = bytes.size() > 1 ? std::to_integer<unsigned>(bytes[1]) >> 4 : 0;
  return (bytes.empty() || bytes[0] == std::byte{0}) && ip_version != 4 && ip_version != 6;
}

}  // namespace ibrelay::control
