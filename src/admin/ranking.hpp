#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "admin/service.hpp"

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
  /// Counts only the clients in this subnet, or else where client, route or backend contains it.
  std::string filter;
  std::size_t most_rows = 20;
};

/// For each ranking, a table of the rates since `before`. Throws std::runtime_error if the relay is
/// too old to tell.
std::string ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings);

}  // namespace ibrelay::admin
