#include "admin/views/ranking.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "admin/views/cells.hpp"
#include "admin/views/delta.hpp"
#include "admin/views/jobs_text.hpp"
#include "admin/views/table.hpp"
#include "config/addresses.hpp"
#include "config/problems.hpp"

namespace ibrelay::admin {
namespace {

struct RankingRow : Load {
  std::string name;
  /// A client's routes, or the clients of a route or backend.
  std::set<std::string> others;
};

std::string subject_of(const Json& entry, Ranking::Subject subject) {
  if (subject == Ranking::Subject::client) return cell(entry, "address");
  if (subject == Ranking::Subject::route) return cell(entry, "route");
  return entry.at("backend") == "" ? "" : cell(entry, "backend") + " of " + cell(entry, "route");
}

std::vector<RankingRow> rows_of(const std::vector<Delta>& clients, const Ranking& ranking) {
  const RankingFilter filter(ranking.filter);
  std::unordered_map<std::string, RankingRow> by_name;
  for (const Delta& delta : clients) {
    const Json& entry = *delta.now;
    const double messages = delta.rate("/messages_in") + delta.rate("/messages_out");
    const std::string name = subject_of(entry, ranking.subject);
    if (name.empty() || (entry.at("connections") == 0 && messages == 0) ||
        !filter.passes(entry, {"address", "route", "backend"}))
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

std::string table_of(const std::vector<Delta>& clients, const Ranking& ranking) {
  std::vector<RankingRow> rows = rows_of(clients, ranking);
  std::ranges::sort(rows, {}, [&](const RankingRow& each) {
    return std::pair(-each.score(ranking.order), std::string_view(each.name));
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

RankingFilter::RankingFilter(const std::string& text) : text_(text) {
  try {
    subnet_ = config::parse_subnet(text);
  } catch (const config::BadValue&) {
    subnet_.reset();
  }
}

bool RankingFilter::passes(const Json& entry, std::initializer_list<const char*> names) const {
  if (subnet_) {
    return config::is_within(Address::from_numeric(cell(entry, "address"), 0).value_or(Address()),
                             *subnet_);
  }
  return text_.empty() || std::ranges::any_of(names, [&](const char* key) {
           return cell(entry, key).find(text_) != std::string::npos;
         });
}

double Load::score(Ranking::Order order) const {
  if (order == Ranking::Order::bytes) return bytes_in + bytes_out;
  if (order == Ranking::Order::messages) return messages;
  return order == Ranking::Order::connections ? connections : 0;
}

std::string ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings) {
  if (!now.contains("clients") || !before.contains("clients")) {
    throw std::runtime_error(
        fmt::format("the relay is version {}, which does not count by client; upgrade it",
                    cell(now, "version")));
  }
  const std::vector<Delta> clients = deltas_in("clients", now, before);
  std::string text;
  for (const Ranking& ranking : rankings) {
    text += ranking.subject == Ranking::Subject::job ? jobs_text(now, before, ranking)
                                                     : table_of(clients, ranking);
  }
  return text;
}

}  // namespace ibrelay::admin
