#include "admin/views/ranking.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "admin/views/cells.hpp"
#include "admin/views/delta.hpp"
#include "admin/views/table.hpp"
#include "config/addresses.hpp"
#include "config/problems.hpp"

namespace ibrelay::admin {
namespace {

struct RankingRow {
  std::string name;
  /// A client's routes, or the clients of a route or backend.
  std::set<std::string> others;
  double connections = 0;
  double messages = 0;
  double bytes_in = 0;
  double bytes_out = 0;
};

class Filter {
 public:
  explicit Filter(const std::string& text) : text_(text) {
    try {
      subnet_ = config::parse_subnet(text);
    } catch (const config::BadValue&) {
      subnet_.reset();
    }
  }

  [[nodiscard]] bool passes(const Json& entry) const {
    if (subnet_) {
      return config::is_within(Address::from_numeric(cell(entry, "address"), 0).value_or(Address()),
                               *subnet_);
    }
    return text_.empty() ||
           std::ranges::any_of(std::array{"address", "route", "backend"}, [&](const char* key) {
             return cell(entry, key).find(text_) != std::string::npos;
           });
  }

 private:
  std::string text_;
  std::optional<config::Subnet> subnet_;
};

std::string subject_of(const Json& entry, Ranking::Subject subject) {
  if (subject == Ranking::Subject::client) return cell(entry, "address");
  if (subject == Ranking::Subject::route) return cell(entry, "route");
  return entry.at("backend") == "" ? "" : cell(entry, "backend") + " of " + cell(entry, "route");
}

std::vector<RankingRow> rows_of(const std::vector<Delta>& clients, const Ranking& ranking) {
  const Filter filter(ranking.filter);
  std::unordered_map<std::string, RankingRow> by_name;
  for (const Delta& delta : clients) {
    const Json& entry = *delta.now;
    const double messages = delta.rate("/messages_in") + delta.rate("/messages_out");
    const std::string name = subject_of(entry, ranking.subject);
    if (name.empty() || (entry.at("connections") == 0 && messages == 0) || !filter.passes(entry))
      continue;
    RankingRow& row = by_name[name];
    row.name = name;
    row.others.insert(
        cell(entry, ranking.subject == Ranking::Subject::client ? "route" : "address"));
    row.connections += entry.value("connections", 0.0);
    row.messages += messages;
    row.bytes_in += delta.rate("/bytes_in");
    row.bytes_out += delta.rate("/bytes_out");
  }
  std::vector<RankingRow> rows;
  rows.reserve(by_name.size());
  for (auto& [name, row] : by_name) rows.push_back(std::move(row));
  return rows;
}

double score_of(const RankingRow& row, Ranking::Order order) {
  if (order == Ranking::Order::bytes) return row.bytes_in + row.bytes_out;
  if (order == Ranking::Order::messages) return row.messages;
  return order == Ranking::Order::connections ? row.connections : 0;
}

std::string table_of(const std::vector<Delta>& clients, const Ranking& ranking) {
  std::vector<RankingRow> rows = rows_of(clients, ranking);
  std::ranges::sort(rows, {}, [&](const RankingRow& each) {
    return std::pair(-score_of(each, ranking.order), std::string_view(each.name));
  });
  const std::size_t hidden = rows.size() - std::min(rows.size(), ranking.max_rows);
  rows.resize(rows.size() - hidden);

  const bool by_client = ranking.subject == Ranking::Subject::client;
  constexpr std::array headings{"CLIENT", "ROUTE", "BACKEND"};
  Table table({headings.at(static_cast<std::size_t>(ranking.subject)), ">CONNECTIONS",
               ">FROM CLIENT", ">TO CLIENT", ">MSG/S", by_client ? "ROUTES" : ">CLIENTS"});
  for (const RankingRow& each : rows) {
    table.add({each.name, fmt::format("{}", each.connections), as_bit_rate(each.bytes_in),
               as_bit_rate(each.bytes_out), as_count(each.messages),
               by_client ? fmt::format("{}", fmt::join(each.others, ", "))
                         : std::to_string(each.others.size())});
  }
  return table.text() + (hidden != 0 ? fmt::format("and {} more\n", hidden) : "");
}

}  // namespace

std::string ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings) {
  if (!now.contains("clients") || !before.contains("clients")) {
    throw std::runtime_error(
        fmt::format("the relay is version {}, which does not count by client; upgrade it",
                    cell(now, "version")));
  }
  const std::vector<Delta> clients = deltas_in("clients", now, before);
  std::string text;
  for (const Ranking& ranking : rankings) text += table_of(clients, ranking);
  return text;
}

}  // namespace ibrelay::admin
