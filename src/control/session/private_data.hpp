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

/// Events pad private data with zeros, so only those may be cut. Absent if it does not fit.
inline std::optional<cm::PrivateData> fit_into(const cm::PrivateData& data, std::size_t room) {
  const std::span<const std::byte> bytes = data.bytes();
  if (bytes.size() <= room) return data;
  const auto is_padding = [](std::byte byte) { return byte == std::byte{0}; };
  if (!std::ranges::all_of(bytes.subspan(room), is_padding)) return std::nullopt;
  return cm::PrivateData(bytes.first(room));
}

}  // namespace ibrelay::control
