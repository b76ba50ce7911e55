#include "admin/views/metrics.hpp"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "admin/status/status_json.hpp"
#include "worker/common/command_counters.hpp"

// prometheus-cpp is not used, because it keeps its own counters as doubles. These metrics are a
// snapshot of exact integers.
namespace ibrelay::admin {
namespace {

/// By Prometheus's convention, a name that ends in _total is a counter, and any other is a gauge.
struct Metric {
  std::string_view name;
  /// The JSON pointer to the value, within a route, backend or other Subject.
  const char* path;
  std::string_view help;
  /// If the value is a map of counts, the label for its keys.
  const char* key_label = nullptr;
};

constexpr Metric relay_metrics[] = {
    {"ready", "/ready", "Whether a new client would be served"},
    {"draining", "/draining", "Whether everything is being drained"},
    {"uptime_seconds", "/uptime_seconds", "Time since the start"},
    {"memory_used_bytes", "/memory/used_bytes", "Memory committed to connections"},
    {"memory_limit_bytes", "/memory/limit_bytes", "The memory_limit in effect"},
    {"locked_memory_used_bytes", "/memory/locked_bytes", "Memory counted against memlock"},
    {"locked_memory_limit_bytes", "/memory/locked_limit_bytes", "The memlock limit, if it applies"},
};

constexpr Metric engine_metrics[] = {
    {"engine_responding", "/responding", "Whether this engine answers its supervisor"},
    {"engine_connections", "/connections", "Connections that this engine serves"},
    {"engine_memory_bytes", "/memory_bytes", "Memory committed to this engine's connections"},
};

constexpr Metric route_metrics[] = {
    {"route_ready", "/ready", "Whether a new client of the route would be served"},
    {"route_listening", "/listening", "Whether the route's listener is up"},
    {"route_draining", "/draining", "Whether the route is being drained"},
    {"route_removed", "/removed",
     "Whether a reload removed the route, which still has connections"},
    {"connections", "/connections", "Connections now"},
    {"connection_capacity", "/capacity", "Connections that fit if no other route is in use"},
    {"route_memory_used_bytes", "/memory/used_bytes",
     "Memory committed to the route's connections"},
    {"route_memory_borrowed_bytes", "/memory/borrowed_bytes", "The part that busy ones borrowed"},
    {"route_memory_shortages_total", "/memory/shortages", "Requests to borrow that found no room"},
    {"connections_accepted_total", "/accepted", "Connections accepted"},
    {"connections_closed_total", "/closes", "Connections closed, by reason", "reason"},
    {"connections_closed_abnormally_total", "/abnormal_closes", "Closes by a fault or with loss"},
    {"datagrams_dropped_total", "/drops", "Datagrams dropped, by cause", "cause"},
    {"staging_pulled_bytes_total", "/staging/pulled_bytes", "Bytes read from clients' memory"},
    {"staging_pushed_bytes_total", "/staging/pushed_bytes", "Bytes written to clients' memory"},
    {"staging_waits_total", "/staging/waits", "Requests that waited for staging memory"},
    {"staging_used_bytes", "/staging/bytes_in_use", "Staging memory in use"},
    {"throttle_waits_total", "/throttle/waits", "Times that a limit or a share held traffic back"},
    {"throttle_overdue_total", "/throttle/overdue", "Credits and commands let past a limit"},
    {"commands_total", "/commands/count", "Storage commands finished, by kind", "kind"},
    {"command_bytes_total", "/commands/bytes", "Data that they moved, by kind", "kind"},
    {"command_errors_total", "/commands/errors", "Commands that failed, by kind", "kind"},
    {"commands_outstanding", "/commands/outstanding", "Commands not yet finished"},
    {"oldest_command_seconds", "/commands/oldest/seconds", "The age of the oldest of those"},
};

constexpr Metric side_metrics[] = {
    {"messages_total", "/messages", "Messages received from this side"},
    {"message_bytes_total", "/bytes", "Bytes in messages received from this side"},
    {"messages_confirmed_total", "/confirmed", "Messages that the other side acknowledged"},
    {"messages_unconfirmed_total", "/unconfirmed", "Messages sent on but never acknowledged"},
    {"messages_discarded_total", "/discarded", "Messages never sent on"},
    {"messages_abandoned_total", "/abandoned", "Storage messages left over at an orderly close"},
    {"window_full_total", "/window_full", "Times that a sender was left with no credit"},
    {"credits", "/credits", "The windows of open connections together"},
    {"credits_in_use", "/credits_in_use", "Credits that wait for the other side"},
    {"credits_low_water", "/credits_low_water", "The fewest credits an open connection has had"},
    {"blocked_connections", "/blocked", "Connections on which this side has no credit now"},
};

constexpr Metric backend_metrics[] = {
    {"backend_up", "/up", "0 from a failed connect or check until a good one"},
    {"backend_draining", "/draining", "Whether the backend is being drained"},
    {"backend_connections", "/connections", "Connections to the backend now"},
    {"backend_connections_accepted_total", "/accepted", "Connections that the backend accepted"},
    {"backend_failures_total", "/failures", "Connects to the backend that failed"},
};

constexpr Metric client_metrics[] = {
    {"client_connections", "/connections", "The client's connections now"},
    {"client_messages_in_total", "/messages_in", "Messages from the client"},
    {"client_messages_out_total", "/messages_out", "Messages to the client"},
    {"client_bytes_in_total", "/bytes_in", "Bytes from the client, staged ones included"},
    {"client_bytes_out_total", "/bytes_out", "Bytes to the client, staged ones included"},
};

constexpr Metric worker_metrics[] = {
    {"worker_legs", "/legs", "Legs whose arrivals the worker handles"},
    {"worker_completions_total", "/completions", "Completions polled"},
    {"worker_send_posts_total", "/send_posts", "Chains of sends posted"},
    {"worker_receive_posts_total", "/receive_posts", "Chains of receives posted"},
    {"worker_sleeps_total", "/sleeps", "Times that the worker ran out of work and slept"},
};

constexpr Metric port_metrics[] = {
    {"port_errors_total", "/errors", "The port's own error counters", "counter"},
    {"port_congestion_total", "/congestion", "The port's own signs of back-pressure", "counter"},
};

std::string label(std::string_view name, const Json& value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char byte : value.is_string() ? value.get<std::string>() : value.dump()) {
    if (byte == '\\' || byte == '"' || byte == '\n') text += '\\';
    text += byte == '\n' ? 'n' : byte;
  }
  return text + '"';
}

std::string joined(const std::string& labels, const std::string& more) {
  return labels.empty() ? more : labels + ',' + more;
}

/// An object in the status that has metrics, such as a route, and the labels that identify it.
struct Subject {
  std::string labels;
  const Json* fields;
};

using Subjects = std::vector<Subject>;

/// Makes a Subject of each entry of `list`. Each pair in `labels` is a label's name and the field
/// that gives its value.
Subjects subjects_in(const Json& list,
                     std::initializer_list<std::pair<const char*, const char*>> labels,
                     const std::string& outer_labels = "") {
  Subjects subjects;
  for (const Json& entry : list) {
    std::string text = outer_labels;
    for (const auto& [name, key] : labels) text = joined(text, label(name, entry.at(key)));
    subjects.push_back({text, &entry});
  }
  return subjects;
}

std::string sample(const Metric& metric, const std::string& labels, const Json& value) {
  if (value.is_null()) return "";
  return fmt::format("ibrelay_{}{} {}\n", metric.name, labels.empty() ? "" : '{' + labels + '}',
                     value.is_boolean() ? (value == true ? "1" : "0") : value.dump());
}

std::string samples_by_key(const Metric& metric, const std::string& labels,
                           std::string_view key_label, const Json& counts) {
  std::string samples;
  for (const auto& [key, count] : counts.items()) {
    samples += sample(metric, joined(labels, label(key_label, key)), count);
  }
  return samples;
}

std::string family(const Metric& metric, const std::string& samples) {
  return fmt::format("# HELP ibrelay_{0} {1}.\n# TYPE ibrelay_{0} {2}\n{3}", metric.name,
                     metric.help, metric.name.ends_with("_total") ? "counter" : "gauge", samples);
}

std::string families(std::span<const Metric> metrics, const Subjects& subjects) {
  std::string text;
  for (const Metric& metric : metrics) {
    const Json::json_pointer path(metric.path);
    std::string samples;
    for (const auto& [labels, fields] : subjects) {
      if (!fields->contains(path)) continue;
      samples += metric.key_label == nullptr
                     ? sample(metric, labels, fields->at(path))
                     : samples_by_key(metric, labels, metric.key_label, fields->at(path));
    }
    text += family(metric, samples);
  }
  return text;
}

std::string histogram(const std::string& labels, const Json& buckets, double microseconds) {
  std::string text;
  std::uint64_t count = 0;
  for (std::size_t bucket = 0; bucket < worker::time_buckets; ++bucket) {
    const bool is_last = bucket + 1 == worker::time_buckets;
    count += buckets.value(bucket_name(bucket), std::uint64_t{0});
    const std::string bound = is_last ? "+Inf" : fmt::format("{}", (1U << bucket) / 1e6);
    text += sample({"command_seconds_bucket"}, joined(labels, label("le", bound)), count);
  }
  return text + sample({"command_seconds_sum"}, labels, microseconds / 1e6) +
         sample({"command_seconds_count"}, labels, count);
}

/// Returns the pairs of client and route that have moved the most bytes, as many as
/// `client_metrics` allows. Each has an entry for each engine, because a sum would fall when an old
/// engine ends, and Prometheus would then count the remainder a second time.
Json busiest_clients(const Json& status) {
  const std::size_t most = status.value("client_metrics", std::size_t{0});
  if (most == 0) return Json::array();
  struct Client {
    std::uint64_t bytes = 0;
    std::map<std::uint64_t, Json> by_engine;
  };
  std::map<std::pair<std::string, std::string>, Client> clients;
  for (const Json& entry : status.at("clients")) {
    Client& client = clients[{entry.at("address"), entry.at("route")}];
    client.bytes +=
        entry.at("bytes_in").get<std::uint64_t>() + entry.at("bytes_out").get<std::uint64_t>();
    const auto [place, is_new] =
        client.by_engine.try_emplace(entry.at("engine").get<std::uint64_t>(), entry);
    if (is_new) continue;
    for (const Metric& metric : client_metrics) {
      const Json::json_pointer path(metric.path);
      Json& sum = place->second[path];
      sum = sum.get<std::uint64_t>() + entry.at(path).get<std::uint64_t>();
    }
  }
  std::multimap<std::uint64_t, const Client*, std::greater<>> by_bytes;
  for (const auto& [key, client] : clients) by_bytes.emplace(client.bytes, &client);
  Json busiest = Json::array();
  for (std::size_t rank = 0; const auto& [bytes, client] : by_bytes) {
    if (rank++ == most) break;
    for (const auto& [engine, sum] : client->by_engine) busiest.push_back(sum);
  }
  return busiest;
}

/// Gives every reason for a rejection a series from the start. Prometheus sees no increase in a
/// series' first sample, so it would otherwise miss the first rejections for each reason.
std::string rejections(const Subjects& routes) {
  const Metric metric{"connections_rejected_total", "", "Requests rejected, by reason"};
  Json zeros;
  for (auto code = static_cast<std::uint8_t>(control::Reason::denied);
       code <= static_cast<std::uint8_t>(control::Reason::out_of_resources); ++code) {
    zeros[std::string(name_of(control::Reason{code}))] = 0;
  }
  std::string samples;
  for (const auto& [labels, route] : routes) {
    Json counts = zeros;
    counts.update(route->at("rejections"));
    samples += samples_by_key(metric, labels, "reason", counts);
  }
  return family(metric, samples);
}

std::string command_times(const Subjects& routes) {
  std::string text =
      "# HELP ibrelay_command_seconds A command's time at the server, moving data, and waiting in "
      "the relay.\n# TYPE ibrelay_command_seconds histogram\n";
  for (const auto& [labels, route] : routes) {
    if (!route->contains("commands")) continue;
    const Json& commands = route->at("commands");
    for (const auto& [part, buckets] : commands.at("histograms").items()) {
      text += histogram(joined(labels, label("part", part)), buckets,
                        commands.at("microseconds").at(part));
    }
  }
  return text;
}

}  // namespace

std::string to_metrics(const Json& status) {
  const Subjects routes = subjects_in(status.at("routes"), {{"route", "name"}});
  Subjects sides;
  Subjects backends;
  for (const auto& [labels, route] : routes) {
    sides.push_back({labels + R"(,from="client")", &route->at("from_client")});
    sides.push_back({labels + R"(,from="server")", &route->at("from_server")});
    const Subjects its = subjects_in(route->at("backends"), {{"backend", "name"}}, labels);
    backends.insert(backends.end(), its.begin(), its.end());
  }
  const Subjects engines = subjects_in(
      status.at("engines"), {{"engine", "pid"}, {"version", "version"}, {"state", "state"}});
  const Subjects workers = subjects_in(status.at("workers"), {{"engine", "engine"},
                                                              {"worker", "id"},
                                                              {"device", "device"},
                                                              {"port", "port"},
                                                              {"cpu", "cpu"}});
  const Subjects ports = subjects_in(status.at("ports"), {{"device", "device"}, {"port", "port"}});

  const Json busiest = busiest_clients(status);
  const Subjects clients =
      subjects_in(busiest, {{"route", "route"}, {"client", "address"}, {"engine", "engine"}});

  const Metric build{"build_info", "", "The version of the current engine"};
  const Metric active{"port_active", "", "Whether the port's state is active"};
  const Metric known{"backend_health_known", "", "0 until backend_up has been put to the test"};
  std::string tested;
  for (const auto& [labels, backend] : backends) {
    tested += sample(known, labels, backend->value("health", "") != "unknown");
  }
  std::string states;
  for (const auto& [labels, port] : ports) {
    states += sample(active, labels, port->at("state") == "active");
  }
  return family(build, sample(build, label("version", status.at("version")), 1)) +
         families(relay_metrics, {{"", &status}}) + families(engine_metrics, engines) +
         families(route_metrics, routes) + rejections(routes) + command_times(routes) +
         families(side_metrics, sides) + families(backend_metrics, backends) +
         family(known, tested) + families(client_metrics, clients) +
         families(worker_metrics, workers) + family(active, states) + families(port_metrics, ports);
}

}  // namespace ibrelay::admin
