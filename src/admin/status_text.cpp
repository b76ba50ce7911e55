#include "admin/status_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "admin/table.hpp"

namespace ibrelay::admin {
namespace {

std::string scaled(double value, double step, const std::array<const char*, 5>& units) {
  std::size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.{}f}{}", value, unit > 0 && value < 99.95 ? 1 : 0, units[unit]);
}

std::string as_count(double count) { return scaled(count, 1000, {"", "k", "M", "G", "T"}); }
std::string as_size(double bytes) {
  return scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}
std::string as_bit_rate(double bytes_per_second) {
  return scaled(bytes_per_second * 8, 1000, {" b/s", " kb/s", " Mb/s", " Gb/s", " Tb/s"});
}

std::string as_age(std::uint64_t seconds) {
  if (seconds < 60) return fmt::format("{}s", seconds);
  if (seconds < 3600) return fmt::format("{}m{:02}s", seconds / 60, seconds % 60);
  if (seconds < 86400) return fmt::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{}d{:02}h", seconds / 86400, seconds / 3600 % 24);
}

std::string cell(const Json& entry, const char* key) {
  const Json& value = entry.at(key);
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// "denied 2, draining 1", without those at zero.
std::string as_tally(const Json& counts) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts.items()) {
    if (count != 0) parts.push_back(name + ' ' + count.dump());
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

/// A route, worker or connection, and what it was a moment before.
struct Change {
  const Json* now;
  /// Null if it is new.
  const Json* before;
  double seconds;

  [[nodiscard]] double rate(const std::string& path) const {
    const Json::json_pointer pointer(path);
    const double earlier = before != nullptr ? before->value(pointer, 0.0) : 0;
    return seconds > 0 ? std::max(now->value(pointer, 0.0) - earlier, 0.0) / seconds : 0;
  }

  /// `side` is "client" or "server". What an adapter moves for a side counts as its traffic.
  [[nodiscard]] double byte_rate(const std::string& side) const {
    return rate("/from_" + side + "/bytes") +
           rate(side == "client" ? "/staging/pulled_bytes" : "/staging/pushed_bytes");
  }

  [[nodiscard]] bool is_held_up(const std::string& side) const {
    return now->at("from_" + side).at("blocked") != 0 || rate("/from_" + side + "/window_full") > 0;
  }

  /// A sender runs out of credit when the opposite side takes messages more slowly.
  [[nodiscard]] std::string slow_side() const {
    if (is_held_up("client")) return is_held_up("server") ? "BOTH" : "SERVER";
    if (is_held_up("server")) return "CLIENT";
    return rate("/staging/waits") > 0 ? "STAGING" : "-";
  }
};

std::vector<Change> changes_in(const char* list, const Json& now, const Json& before) {
  const auto identity = [](const Json& entry) {
    return entry.contains("id") ? cell(entry, "engine") + '/' + cell(entry, "id")
                                : cell(entry, "name");
  };
  std::map<std::string, const Json*> earlier;
  for (const Json& entry : before.at(list)) earlier[identity(entry)] = &entry;
  const double seconds = now.value("uptime_seconds", 0.0) - before.value("uptime_seconds", 0.0);
  std::vector<Change> changes;
  for (const Json& entry : now.at(list)) {
    changes.push_back({&entry, earlier[identity(entry)], seconds});
  }
  return changes;
}

std::string credits_cell(const Json& traffic) {
  return cell(traffic, "credits_in_use") + '/' + cell(traffic, "credits");
}

std::string headline(const Json& status) {
  std::string state = status.at("ready") ? "ready" : "NOT READY";
  if (const std::string why = status.value("obstacle", ""); !why.empty()) state += " (" + why + ')';
  if (status.at("draining")) state = "DRAINING";
  if (status.at("stopping")) state = "STOPPING";
  const Json& memory = status.at("memory");
  const auto headroom = [&](const char* used, const char* limit) {
    const double left = memory.value(limit, 0.0) - memory.value(used, 0.0);
    return as_size(std::max(left, 0.0)) + " free of " + as_size(memory.at(limit));
  };
  return fmt::format("ibrelay {}: {}, up {}; memory {}{}\n", cell(status, "version"), state,
                     as_age(status.at("uptime_seconds")), headroom("used_bytes", "limit_bytes"),
                     memory.at("locked_limit_bytes").is_null()
                         ? ""
                         : "; memlock " + headroom("locked_bytes", "locked_limit_bytes"));
}

std::string route_state(const Json& route, const Json& status) {
  if (route.at("removed")) return "removed";
  if (!route.at("listening")) return "NOT LISTENING";
  return route.at("draining") || status.at("draining") ? "draining" : "listening";
}

std::string routes_text(const std::vector<Change>& routes, const Json& status) {
  Table summary(
      {"ROUTE", "LISTEN", "PROTOCOL", "STATE", ">OPEN", ">FIT", ">ACCEPTED", "SLOW SIDE"});
  Table traffic({"ROUTE", "FROM", ">RATE", ">MSG/S", ">MESSAGES", ">CREDITS USED", ">LOW WATER",
                 ">FULL/S", ">BLOCKED", ">LOST"});
  for (const Change& change : routes) {
    const Json& route = *change.now;
    summary.add({cell(route, "name"),
                 route.at("name") == route.at("listen") ? "" : cell(route, "listen"),
                 cell(route, "protocol"), route_state(route, status), cell(route, "connections"),
                 cell(route, "capacity"), cell(route, "accepted"), change.slow_side()});
    for (const std::string side : {"client", "server"}) {
      const Json& from = route.at("from_" + side);
      const auto lost =
          from.at("unconfirmed").get<std::uint64_t>() + from.at("discarded").get<std::uint64_t>();
      traffic.add({cell(route, "name"), side, as_bit_rate(change.byte_rate(side)),
                   as_count(change.rate("/from_" + side + "/messages")), cell(from, "messages"),
                   credits_cell(from), cell(from, "credits_low_water"),
                   as_count(change.rate("/from_" + side + "/window_full")), cell(from, "blocked"),
                   std::to_string(lost)});
    }
  }
  return summary.text() + traffic.text();
}

std::string events_text(const std::vector<Change>& routes) {
  Table table({"ROUTE", "WHAT", "DETAIL"});
  for (const Change& change : routes) {
    const Json& route = *change.now;
    const auto add = [&](const char* what, const std::string& detail) {
      if (!detail.empty()) table.add({cell(route, "name"), what, detail});
    };
    if (!route.at("listening")) {
      add("not listening", cell(route, "listen_failure"));
    } else if (!route.at("draining")) {
      add("not ready", route.value("obstacle", ""));
    }
    add("closed", as_tally(route.at("closes")));
    if (route.at("abnormal_closes") != 0) add("closed abnormally", cell(route, "abnormal_closes"));
    add("rejected", as_tally(route.at("rejections")));
    add("dropped", as_tally(route.at("drops")));
    const Json& staging = route.at("staging");
    if (staging.at("pulled_bytes") != 0 || staging.at("pushed_bytes") != 0) {
      add("staging", fmt::format("{} in use, {} waits ({}/s)", as_size(staging.at("bytes_in_use")),
                                 cell(staging, "waits"), as_count(change.rate("/staging/waits"))));
    }
  }
  return table.text();
}

std::string backends_text(const Json& status) {
  Table table(
      {"ROUTE", "BACKEND", "ADDRESS", "STATE", ">OPEN", ">ACCEPTED", ">FAILURES", "LAST FAILURE"});
  for (const Json& route : status.at("routes")) {
    for (const Json& backend : route.at("backends")) {
      std::string state = backend.at("up") ? backend.value("health", "up") : "DOWN";
      if (backend.at("backup")) state += ", backup";
      if (backend.at("draining")) state += ", draining";
      if (backend.value("removed", false)) state += ", removed";
      table.add({cell(route, "name"), cell(backend, "name"),
                 backend.at("name") == backend.at("address") ? "" : cell(backend, "address"), state,
                 cell(backend, "connections"), cell(backend, "accepted"), cell(backend, "failures"),
                 cell(backend, "last_failure")});
    }
  }
  return table.text();
}

std::string machinery_text(const std::vector<Change>& worker_changes, const Json& status) {
  const auto port_of = [](const Json& entry) {
    return cell(entry, "device") + ':' + cell(entry, "port");
  };
  Table engines({"ENGINE", "VERSION", "STATE", ">UP", ">OPEN", ">MEMORY"});
  for (const Json& engine : status.at("engines")) {
    engines.add(
        {cell(engine, "pid"), cell(engine, "version"),
         cell(engine, "state") + (engine.value("responding", true) ? "" : ", NOT RESPONDING"),
         as_age(engine.at("uptime_seconds")), cell(engine, "connections"),
         as_size(engine.at("memory_bytes"))});
  }
  Table workers(
      {"WORKER", "ENGINE", "PORT", "PATH", ">CPU", ">LEGS", ">COMPLETIONS/S", ">SLEEPS/S"});
  for (const Change& change : worker_changes) {
    const Json& worker = *change.now;
    workers.add({cell(worker, "id"), status.at("engines").size() > 1 ? cell(worker, "engine") : "",
                 port_of(worker), worker.value("data_path", "verbs"), cell(worker, "cpu"),
                 cell(worker, "legs"), as_count(change.rate("/completions")),
                 as_count(change.rate("/sleeps"))});
  }
  Table ports({"PORT", "STATE", "RATE", "ERRORS"});
  for (const Json& port : status.at("ports")) {
    ports.add(
        {port_of(port), cell(port, "state"), cell(port, "rate"), as_tally(port.at("errors"))});
  }
  return engines.text() + workers.text() + ports.text();
}

std::string connections_text(const std::vector<Change>& connections, std::size_t most) {
  std::multimap<std::pair<bool, double>, const Change*, std::greater<>> by_interest;
  for (const Change& each : connections) {
    const double bytes = each.byte_rate("client") + each.byte_rate("server");
    by_interest.emplace(std::pair(each.slow_side() != "-", bytes), &each);
  }
  std::map<std::uint64_t, const Change*> shown;
  for (const auto& [interest, change] : by_interest) {
    if (shown.size() < most) shown.emplace(change->now->at("id"), change);
  }
  Table table({"ID", "ROUTE", "CLIENT", "BACKEND", "STATE", ">AGE", ">FROM CLIENT", ">CREDITS",
               ">FROM SERVER", ">CREDITS", "SLOW SIDE"});
  for (const auto& [id, change] : shown) {
    const Json& connection = *change->now;
    table.add({std::to_string(id), cell(connection, "route"),
               cell(connection.at("client"), "address"), cell(connection, "backend"),
               cell(connection, "state"), as_age(connection.at("age_seconds")),
               as_bit_rate(change->byte_rate("client")), credits_cell(connection.at("from_client")),
               as_bit_rate(change->byte_rate("server")), credits_cell(connection.at("from_server")),
               change->slow_side()});
  }
  if (connections.size() <= most) return table.text();
  return table.text() + fmt::format("and {} more; --all lists them\n", connections.size() - most);
}

}  // namespace

std::string to_status_text(const Json& now, const Json& before, std::size_t most_connections) {
  if (now.at("schema") != status_schema) {
    throw std::runtime_error(fmt::format("the relay is version {}; use its own ibrelay, or --json",
                                         cell(now, "version")));
  }
  const std::vector<Change> routes = changes_in("routes", now, before);
  return headline(now) + routes_text(routes, now) + backends_text(now) + events_text(routes) +
         machinery_text(changes_in("workers", now, before), now) +
         connections_text(changes_in("connections", now, before), most_connections);
}

std::string to_indented(const Json& value) { return value.dump(2) + '\n'; }

}  // namespace ibrelay::admin
