#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// How to list the busiest clients, routes or backends.
struct Ranking {
  enum class Subject : std::uint8_t { client, route, backend };
  enum class Order : std::uint8_t { bytes, messages, connections, name };
  static constexpr std::array<std::string_view, 3> subject_names{"client", "route", "backend"};
  static constexpr std::array<std::string_view, 4> order_names{"bytes", "messages", "connections",
                                                               "name"};

  Subject subject = Subject::client;
  Order order = Order::bytes;
  /// If this is an address or a subnet, only the clients in it are counted. Other text must occur
  /// in the name of the client, the route or the backend.
  std::string filter;
  std::size_t max_rows = 20;
};

/// Renders a table of the rates since `before` for each ranking. Throws std::runtime_error if the
/// relay's version does not count traffic by client.
std::string ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings);

}  // namespace ibrelay::admin
