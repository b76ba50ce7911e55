#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ibrelay::worker {

/// One of a connection's two legs.
enum class Side : std::uint8_t { client, server };

inline constexpr std::array both_sides{Side::client, Side::server};

constexpr Side opposite(Side side) { return side == Side::client ? Side::server : Side::client; }
constexpr std::string_view name_of(Side side) { return side == Side::client ? "client" : "server"; }

template <typename Value>
struct PerSide {
  Value client;
  Value server;

  Value& operator[](Side side) { return side == Side::client ? client : server; }
  const Value& operator[](Side side) const { return side == Side::client ? client : server; }
};

}  // namespace ibrelay::worker
