#include "admin/storage_text.hpp"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "admin/cells.hpp"
#include "admin/changes.hpp"
#include "admin/table.hpp"

namespace ibrelay::admin {
namespace {

using Row = std::vector<std::string>;

Row operator+(Row row, const Row& more) {
  row.insert(row.end(), more.begin(), more.end());
  return row;
}

Row command_headings() {
  return {">CMD/S",  ">READ/S",  ">WRITE/S",     ">ERRORS", ">AT SERVER",
          ">MOVING", ">WAITING", ">OUTSTANDING", "OLDEST"};
}

Row command_cells(const Change& change) {
  const Json& commands = change.now->at("commands");
  const double rate = change.rate("/commands/count");
  const auto mean = [&](const std::string& part) {
    return rate > 0 ? as_time(change.rate("/commands/microseconds/" + part) / rate) : "-";
  };
  std::uint64_t errors = 0;
  for (const Json& count : commands.at("errors")) errors += count.get<std::uint64_t>();
  const Json& oldest = commands.at("oldest");
  const std::string place = cell(oldest, "at");
  return {as_count(rate),
          as_size(change.rate("/commands/bytes/read")),
          as_size(change.rate("/commands/bytes/write")),
          std::to_string(errors),
          mean("server"),
          mean("moving"),
          mean("waiting"),
          cell(commands, "outstanding"),
          place.empty() ? "-"
                        : fmt::format("{} {}{}", as_time(oldest.value("seconds", 0.0) * 1e6),
                                      place == "server" ? "at " : "", place)};
}

std::string storage_routes_text(const std::vector<Change>& routes) {
  Table table(Row{"ROUTE"} + command_headings());
  for (const Change& route : routes) {
    if (route.now->contains("commands")) {
      table.add(Row{cell(*route.now, "name")} + command_cells(route));
    }
  }
  return table.text();
}

std::string storage_clients_text(const std::vector<Change>& clients, std::size_t most) {
  // A command weighs as much as a small block, so that a flood of metadata counts too.
  constexpr double command_weight = 4096;
  std::multimap<std::pair<bool, double>, const Change*, std::greater<>> by_interest;
  for (const Change& each : clients) {
    const double load =
        each.rate("/commands/bytes") + command_weight * each.rate("/commands/count");
    by_interest.emplace(std::pair(has_old_command(*each.now), load), &each);
  }
  Table table(Row{"ID", "ROUTE", "CLIENT", "BACKEND", ">CONNECTIONS"} + command_headings() +
              Row{"SUBSYSTEM", "HOST"});
  std::size_t shown = 0;
  for (const auto& [interest, change] : by_interest) {
    if (shown++ == most) {
      return table.text() + fmt::format("and {} more; --all lists them\n", clients.size() - most);
    }
    const Json& client = *change->now;
    table.add(Row{cell(client, "id"), cell(client, "route"), cell(client, "address"),
                  cell(client, "backend"), cell(client, "connections")} +
              command_cells(*change) +
              Row{client.value("subsystem", ""), client.value("host", "")});
  }
  return table.text();
}

}  // namespace

std::string storage_text(const Json& now, const Json& before, std::size_t most_clients) {
  return storage_routes_text(changes_in("routes", now, before)) +
         storage_clients_text(changes_in("storage_clients", now, before), most_clients);
}

}  // namespace ibrelay::admin
