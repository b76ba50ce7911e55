#include "admin/views/status_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include <limits>
#include "admin/protocol/limits.hpp"
#include "admin/views/cells.hpp"
#include "admin/views/delta.hpp"
#include "admin/views/jobs_text.hpp"
#include "admin/views/limits_text.hpp"
#include "admin/views/storage_text.hpp"
#include "admin/views/table.hpp"

namespace ibrelay::admin {
namespace {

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

std::string routes_text(const std::vector<Delta>& routes, const Json& status) {
  Table summary(
      {"ROUTE", "LISTEN", "PROTOCOL", "STATE", ">OPEN", ">FIT", ">ACCEPTED", "SLOW SIDE"});
  Table traffic({"ROUTE", "FROM", ">RATE", ">MSG/S", ">MESSAGES", ">CREDITS USED", ">LOW WATER",
                 ">FULL/S", ">BLOCKED", ">LOST"});
  for (const Delta& delta : routes) {
    const Json& route = *delta.now;
    summary.add({cell(route, "name"),
                 route.at("name") == route.at("listen") ? "" : cell(route, "listen"),
                 cell(route, "protocol"), route_state(route, status), cell(route, "connections"),
                 cell(route, "capacity"), cell(route, "accepted"), slow_side_cell(route)});
    for (const std::string side : {"client", "server"}) {
      const Json& from = route.at("from_" + side);
      const auto lost =
          from.at("unconfirmed").get<std::uint64_t>() + from.at("discarded").get<std::uint64_t>();
      traffic.add({cell(route, "name"), side, as_bit_rate(delta.byte_rate(side)),
                   as_count(delta.rate("/from_" + side + "/messages")), cell(from, "messages"),
                   credits_cell(from), cell(from, "credits_low_water"),
                   as_count(delta.rate("/from_" + side + "/window_full")), cell(from, "blocked"),
                   std::to_string(lost)});
    }
  }
  return summary.text() + traffic.text();
}

std::string events_text(const std::vector<Delta>& routes) {
  Table table({"ROUTE", "WHAT", "DETAIL"});
  for (const Delta& delta : routes) {
    const Json& route = *delta.now;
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
    if (route.contains("throttle") && route.at("throttle").at("waits") != 0) {
      add("throttled", as_tally(route.at("throttle")));
    }
    const Json& staging = route.at("staging");
    if (staging.at("pulled_bytes") != 0 || staging.at("pushed_bytes") != 0) {
      add("staging", fmt::format("{} in use, {} waits ({}/s)", as_size(staging.at("bytes_in_use")),
                                 cell(staging, "waits"), as_count(delta.rate("/staging/waits"))));
    }
  }
  return table.text();
}

std::string drained_clients_text(const Json& status) {
  Table table({"DRAINED CLIENT", "ROUTE"});
  for (const Json& entry : status.value("drained_clients", Json::array())) {
    table.add({cell(entry, "client"), cell(entry, "route")});
  }
  return table.text();
}

std::string drain_text(const Json& status) {
  const Json processes = status.value("processes", Json::array());
  const bool is_waiting = std::any_of(processes.begin(), processes.end(), [](const Json& each) {
    return each.at("state") == "draining";
  });
  return is_waiting ? "the drain is waiting for the processes that are marked draining\n" : "";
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

std::string engines_and_ports_text(const std::vector<Delta>& worker_deltas, const Json& status) {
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
  for (const Delta& delta : worker_deltas) {
    const Json& worker = *delta.now;
    workers.add({cell(worker, "id"), status.at("engines").size() > 1 ? cell(worker, "engine") : "",
                 port_of(worker), worker.value("data_path", "verbs"), cell(worker, "cpu"),
                 cell(worker, "legs"), as_count(delta.rate("/completions")),
                 as_count(delta.rate("/sleeps"))});
  }
  Table ports({"PORT", "STATE", "RATE", "ERRORS"});
  for (const Json& port : status.at("ports")) {
    ports.add(
        {port_of(port), cell(port, "state"), cell(port, "rate"), as_tally(port.at("errors"))});
  }
  return engines.text() + workers.text() + ports.text();
}

/// The limits of a connection's client, in the units of the rates beside them.
std::string client_limit_cell(const Json& connection) {
  std::vector<std::string> parts;
  if (connection.contains("max_bandwidth"))
    parts.push_back(as_bit_rate(connection.at("max_bandwidth")));
  if (connection.contains("max_rate"))
    parts.push_back(as_count(connection.at("max_rate")) + " msg/s");
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string connections_text(std::vector<Delta> connections, std::size_t most) {
  // The table of jobs stands for a tunnel's connections, except for the slow ones.
  if (most != std::numeric_limits<std::size_t>::max()) {
    std::erase_if(connections, [](const Delta& each) {
      return each.now->contains("job") && slow_side_cell(*each.now) == "-";
    });
  }
  std::multimap<std::pair<bool, double>, const Delta*, std::greater<>> by_priority;
  for (const Delta& each : connections) {
    const double bytes = each.byte_rate("client") + each.byte_rate("server");
    by_priority.emplace(std::pair(slow_side_cell(*each.now) != "-", bytes), &each);
  }
  // Sorting by group keeps an NVMe controller's queues together, after its admin queue.
  std::multimap<std::pair<std::uint64_t, std::uint64_t>, const Delta*> shown;
  for (const auto& [priority, delta] : by_priority) {
    const std::uint64_t id = delta->now->at("id");
    if (shown.size() < most) shown.emplace(std::pair(delta->now->value("group", id), id), delta);
  }
  Table table({"ID", "ROUTE", "CLIENT", "QUEUE", "BACKEND", "STATE", ">AGE", ">FROM CLIENT",
               ">CREDITS", ">FROM SERVER", ">CREDITS", "CLIENT LIMIT", "SLOW SIDE"});
  for (const auto& [place, delta] : shown) {
    const Json& connection = *delta->now;
    const auto [group, id] = place;
    const std::string queue = connection.contains("queue")
                                  ? fmt::format("{} of {}", cell(connection, "queue"), group)
                                  : "";
    table.add({std::to_string(id), cell(connection, "route"),
               cell(connection.at("client"), "address"), queue, cell(connection, "backend"),
               cell(connection, "state"), as_age(connection.at("age_seconds")),
               as_bit_rate(delta->byte_rate("client")), credits_cell(connection.at("from_client")),
               as_bit_rate(delta->byte_rate("server")), credits_cell(connection.at("from_server")),
               client_limit_cell(connection), slow_side_cell(connection)});
  }
  if (connections.size() <= most) return table.text();
  return table.text() + fmt::format("and {} more; --all lists them\n", connections.size() - most);
}

void check_schema(const Json& now) {
  if (now.at("schema") != status_schema) {
    throw std::runtime_error(fmt::format("the relay is version {}; use its own ibrelay, or --json",
                                         cell(now, "version")));
  }
}

}  // namespace

std::string to_ranking_text(const Json& now, const Json& before,
                            std::span<const Ranking> rankings) {
  check_schema(now);
  const std::string text = ranking_text(now, before, rankings);
  return headline(now) + (text.empty() ? "no client to show\n" : text);
}

std::string to_storage_status_text(const Json& now, const Json& before, std::size_t max_clients) {
  check_schema(now);
  const std::string text = storage_text(now, before, max_clients);
  return headline(now) + (text.empty() ? "no storage client has connected\n" : text);
}

std::string to_status_text(const Json& now, const Json& before, std::size_t max_connections) {
  check_schema(now);
  const std::vector<Delta> routes = deltas_in("routes", now, before);
  return headline(now) + routes_text(routes, now) + backends_text(now) + events_text(routes) +
         drained_clients_text(now) + limits_text(limits_in(now)) +
         engines_and_ports_text(deltas_in("workers", now, before), now) +
         storage_text(now, before, max_connections) +
         jobs_text(now, before, {.max_rows = max_connections}) + drain_text(now) +
         connections_text(deltas_in("connections", now, before), max_connections);
}

std::string to_indented(const Json& value) { return value.dump(2) + '\n'; }

}  // namespace ibrelay::admin
