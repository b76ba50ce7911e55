#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <initializer_list>
#include <optional>
#include "admin/protocol/service.hpp"
#include "config/config.hpp"

namespace ibrelay::admin {

/// How to list the busiest clients, routes, backends or jobs.
struct Ranking {
  enum class Subject : std::uint8_t { client, route, backend, job };
  enum class Order : std::uint8_t { bytes, messages, connections, name };
  static constexpr std::array<std::string_view, 4> subject_names{"client", "route", "backend",
                                                                 "job"};
  static constexpr std::array<std::string_view, 4> order_names{"bytes", "messages", "connections",
                                                               "name"};

  Subject subject = Subject::client;
  Order order = Order::bytes;
  /// If this is an address or a subnet, only the clients in it are counted. Other text must occur
  /// in the name of the client, the route, the backend, the job, the host or the program.
  std::string filter;
  std::size_t max_rows = 20;
};

/// Ranking::filter, parsed.
class RankingFilter {
 public:
  explicit RankingFilter(const std::string& text);

  /// Whether an entry's `address` is in the subnet, or the text is in one of its `names`.
  [[nodiscard]] bool passes(const Json& entry, std::initializer_list<const char*> names) const;

 private:
  std::string text_;
  std::optional<config::Subnet> subnet_;
};

/// The figures of one row. All but `connections` are for each second.
struct Load {
  [[nodiscard]] double score(Ranking::Order order) const;

  double connections = 0;
  double messages = 0;
  double bytes_in = 0;
  double bytes_out = 0;
};

/// Renders a table of the rates since `before` for each ranking. Throws std::runtime_error if the
/// relay's version does not count traffic by client.
std::string ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings);

}  // namespace ibrelay::admin
