#include "admin/views/storage_text.hpp"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "admin/views/cells.hpp"
#include "admin/views/delta.hpp"
#include "admin/views/table.hpp"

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

Row command_cells(const Delta& delta) {
  const Json& commands = delta.now->at("commands");
  const double rate = delta.rate("/commands/count");
  const auto mean = [&](const std::string& part) {
    return rate > 0 ? as_time(delta.rate("/commands/microseconds/" + part) / rate) : "-";
  };
  std::uint64_t errors = 0;
  for (const Json& count : commands.at("errors")) errors += count.get<std::uint64_t>();
  const Json& oldest = commands.at("oldest");
  const std::string place = cell(oldest, "at");
  return {as_count(rate),
          as_size(delta.rate("/commands/bytes/read")),
          as_size(delta.rate("/commands/bytes/write")),
          std::to_string(errors),
          mean("server"),
          mean("moving"),
          mean("waiting"),
          cell(commands, "outstanding"),
          place.empty() ? "-"
                        : fmt::format("{} {}{}", as_time(oldest.value("seconds", 0.0) * 1e6),
                                      place == "server" ? "at " : "", place)};
}

std::string storage_routes_text(const std::vector<Delta>& routes) {
  Table table(Row{"ROUTE"} + command_headings());
  for (const Delta& route : routes) {
    if (route.now->contains("commands")) {
      table.add(Row{cell(*route.now, "name")} + command_cells(route));
    }
  }
  return table.text();
}

std::string storage_clients_text(const std::vector<Delta>& clients, std::size_t most) {
  // Each command adds 4 KiB to a client's load, so that a flood of metadata commands counts too.
  constexpr double command_weight = 4096;
  std::multimap<std::pair<bool, double>, const Delta*, std::greater<>> by_priority;
  for (const Delta& each : clients) {
    const double load =
        each.rate("/commands/bytes") + command_weight * each.rate("/commands/count");
    by_priority.emplace(std::pair(slow_side_cell(*each.now) != "-", load), &each);
  }
  Table table(Row{"ID", "ROUTE", "CLIENT", "BACKEND", ">CONNECTIONS"} + command_headings() +
              Row{"SUBSYSTEM", "HOST"});
  std::size_t shown = 0;
  for (const auto& [priority, delta] : by_priority) {
    if (shown++ == most) {
      return table.text() + fmt::format("and {} more; --all lists them\n", clients.size() - most);
    }
    const Json& client = *delta->now;
    table.add(Row{cell(client, "id"), cell(client, "route"), cell(client, "address"),
                  cell(client, "backend"), cell(client, "connections")} +
              command_cells(*delta) + Row{client.value("subsystem", ""), client.value("host", "")});
  }
  return table.text();
}

}  // namespace

std::string storage_text(const Json& now, const Json& before, std::size_t max_clients) {
  return storage_routes_text(deltas_in("routes", now, before)) +
         storage_clients_text(deltas_in("storage_clients", now, before), max_clients);
}

}  // namespace ibrelay::admin
