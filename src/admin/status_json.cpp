#include "admin/status_json.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "admin/ports.hpp"

namespace ibrelay::admin {
namespace {

using worker::Side;

double seconds_json(os::Duration duration) {
  return static_cast<double>(duration / std::chrono::milliseconds(1)) / 1000;
}

Json limit_json(std::uint64_t limit) {
  return limit == std::numeric_limits<std::uint64_t>::max() ? Json() : Json(limit);
}

Json named_counts_json(const std::map<control::Reason, std::uint64_t>& counts) {
  Json named = Json::object();
  for (const auto& [key, count] : counts) named[std::string(name_of(key))] = count;
  return named;
}

/// Empty buckets are left out.
Json histogram_json(const worker::CommandTotals::Histogram& histogram) {
  Json buckets = Json::object();
  for (std::size_t bucket = 0; bucket < worker::time_buckets; ++bucket) {
    if (histogram.buckets[bucket] == 0) continue;
    buckets[bucket_name(bucket)] = histogram.buckets[bucket];
  }
  return buckets;
}

Json commands_json(const worker::CommandTotals& totals, const worker::Backlog& backlog) {
  Json entry = {{"outstanding", backlog.commands},
                {"oldest",
                 {{"seconds", seconds_json(backlog.oldest)},
                  {"at", backlog.commands != 0 ? name_of(backlog.oldest_at) : ""}}}};
  for (std::size_t index = 0; index < totals.operations.size(); ++index) {
    const auto& [commands, bytes, errors] = totals.operations[index];
    const std::string name(worker::operation_names[index]);
    entry["count"][name] = commands;
    entry["bytes"][name] = bytes;
    entry["errors"][name] = errors;
  }
  for (std::size_t index = 0; index < totals.delays.size(); ++index) {
    entry["microseconds"][std::string(worker::delay_names[index])] =
        totals.delays[index].microseconds;
  }
  return entry;
}

void add_identity(Json& entry, const std::optional<protocols::Identity>& identity) {
  if (identity) entry.update({{"host", identity->host}, {"subsystem", identity->subsystem}});
}

void add_traffic(Json& entry, const control::Totals& totals, const control::Usage& usage) {
  for (const Side side : worker::both_sides) {
    const control::Counts& counts = totals.from[side];
    const control::Credits& credits = usage.credits[side];
    entry[fmt::format("from_{}", name_of(side))] = {
        {"messages", counts.received},
        {"bytes", counts.bytes},
        {"confirmed", counts.confirmed},
        {"unconfirmed", counts.unconfirmed},
        {"discarded", counts.discarded},
        {"abandoned", counts.abandoned},
        {"window_full", counts.window_full},
        {"credits", credits.window},
        {"credits_in_use", credits.in_use},
        {"credits_low_water", credits.window != 0 ? Json(credits.low_water) : Json()},
        {"blocked", usage.blocked[side]}};
  }
  entry["staging"] = {{"pulled_bytes", totals.pulled_bytes},
                      {"pushed_bytes", totals.pushed_bytes},
                      {"waits", totals.staging_waits},
                      {"bytes_in_use", usage.staging_bytes}};
  entry["throttle"] = {{"waits", totals.throttle_waits}, {"overdue", totals.throttle_overdue}};
  if (totals.commands) entry["commands"] = commands_json(*totals.commands, usage.backlog);
  entry["drops"] = Json::object();
  for (const auto& [cause, count] : totals.drops) entry["drops"][std::string(cause)] = count;
}

Json backend_json(const control::BackendStatus& backend) {
  return {{"name", backend.name},
          {"address", backend.address},
          {"backup", backend.backup},
          {"draining", backend.draining},
          {"removed", backend.removed},
          {"health", name_of(backend.health)},
          {"up", backend.health != control::Health::down},
          {"last_failure", backend.last_failure},
          {"connections", backend.connections},
          {"accepted", backend.accepted},
          {"failures", backend.failures}};
}

Json route_json(const control::RouteStatus& route) {
  Json entry = {{"name", route.name},
                {"listen", route.listen},
                {"protocol", route.protocol},
                {"ready", route.obstacle.empty()},
                {"obstacle", route.obstacle},
                {"listening", route.listening},
                {"listen_failure", route.listen_failure},
                {"draining", route.draining},
                {"removed", route.removed},
                {"connections", route.connections},
                {"capacity", route.fit.connections},
                {"limited_by", route.fit.limited_by},
                {"memory",
                 {{"used_bytes", route.memory_used},
                  {"borrowed_bytes", route.memory_borrowed},
                  {"loans", route.loans},
                  {"shortages", route.shortages}}},
                {"accepted", route.accepted},
                {"closes", named_counts_json(route.closes)},
                {"abnormal_closes", route.abnormal_closes},
                {"rejections", named_counts_json(route.rejections)},
                {"backends", Json::array()}};
  add_traffic(entry, route.totals, route.usage);
  for (std::size_t index = 0; route.totals.commands && index < worker::delay_names.size();
       ++index) {
    entry["commands"]["histograms"][std::string(worker::delay_names[index])] =
        histogram_json(route.totals.commands->delays[index]);
  }
  for (const auto& backend : route.backends) entry["backends"].push_back(backend_json(backend));
  return entry;
}

Json leg_json(const control::LegAddresses& leg) {
  const auto text = [](const Address& address) {
    return address.family() == AF_UNSPEC ? "" : address.to_string();
  };
  return {{"address", text(leg.peer)}, {"local", text(leg.local)}, {"device", leg.device}};
}

Json connection_json(const control::ConnectionStatus& connection) {
  Json entry = {{"id", connection.id},
                {"engine", getpid()},
                {"route", connection.route},
                {"backend", connection.backend},
                {"state", connection.state},
                {"age_seconds", seconds_json(connection.age)},
                {"client", leg_json(connection.legs.client)},
                {"server", leg_json(connection.legs.server)}};
  add_traffic(entry, connection.totals, connection.usage);
  add_identity(entry, connection.identity);
  if (connection.identity && connection.group != 0) entry["queue"] = connection.identity->queue;
  if (connection.group != 0) entry["group"] = connection.group;
  return entry;
}

Json storage_client_json(const control::StorageClientStatus& client) {
  Json entry = {{"id", client.id},
                {"engine", getpid()},
                {"route", client.route},
                {"backend", client.backend},
                {"address", client.address},
                {"connections", client.connections},
                {"commands", commands_json(client.commands, client.backlog)}};
  add_identity(entry, client.identity);
  return entry;
}

Json clients_json(const std::vector<control::ClientStatus>& clients) {
  const pid_t engine = getpid();
  Json list = Json::array();
  for (const auto& [address, route, backend, traffic] : clients) {
    // Key by key, since a list of pairs makes an array for each pair. There may be 10,000.
    Json& entry = list.emplace_back();
    entry["address"] = address;
    entry["engine"] = engine;
    entry["route"] = route;
    entry["backend"] = backend;
    entry["connections"] = traffic.connections;
    entry["messages_in"] = traffic.messages.client;
    entry["messages_out"] = traffic.messages.server;
    entry["bytes_in"] = traffic.bytes.client;
    entry["bytes_out"] = traffic.bytes.server;
  }
  return list;
}

Json workers_json(const std::vector<control::WorkerStatus>& workers) {
  Json list = Json::array();
  for (const control::WorkerStatus& worker : workers) {
    list.push_back({{"id", list.size()},
                    {"engine", getpid()},
                    {"device", worker.device},
                    {"port", worker.port},
                    {"cpu", worker.cpu},
                    {"data_path", worker.data_path},
                    {"legs", worker.legs},
                    {"completions", worker.completions},
                    {"send_posts", worker.send_posts},
                    {"receive_posts", worker.receive_posts},
                    {"sleeps", worker.sleeps},
                    {"completion_queues", worker.completion_queues},
                    {"completion_capacity", worker.completion_capacity},
                    {"completions_reserved", worker.completions_reserved}});
  }
  return list;
}

Json ports_json(const std::vector<control::WorkerStatus>& workers) {
  std::set<std::pair<std::string, unsigned>> in_use;
  for (const control::WorkerStatus& worker : workers) in_use.emplace(worker.device, worker.port);
  Json list = Json::array();
  for (const auto& [device, number] : in_use) {
    const PortHealth health =
        read_port_health(fmt::format("/sys/class/infiniband/{}/ports/{}", device, number));
    list.push_back({{"device", device},
                    {"port", number},
                    {"state", health.state},
                    {"rate", health.rate},
                    {"errors", health.errors},
                    {"congestion", health.congestion}});
  }
  return list;
}

}  // namespace

std::string bucket_name(std::size_t bucket) {
  return bucket + 1 == worker::time_buckets ? "more" : std::to_string(1U << bucket);
}

Json to_status_json(const control::Status& status, bool list_connections) {
  // status.used would also count the places that are reserved for NVMe queues.
  std::uint64_t connections = 0;
  for (const auto& route : status.routes) connections += route.connections;
  const Json engine = {{"pid", getpid()},
                       {"version", IBRELAY_VERSION},
                       {"state", "current"},
                       {"responding", true},
                       {"uptime_seconds", seconds_json(status.uptime)},
                       {"connections", connections},
                       {"memory_bytes", status.used.memory}};
  Json whole = {{"schema", status_schema},
                {"version", IBRELAY_VERSION},
                {"ready", status.ready},
                {"obstacle", status.obstacle},
                {"draining", status.draining},
                {"stopping", status.stopping},
                {"uptime_seconds", seconds_json(status.uptime)},
                {"memory",
                 {{"used_bytes", status.used.memory},
                  {"set_aside_bytes", status.set_aside},
                  {"limit_bytes", status.limits.memory},
                  {"locked_bytes", status.used.locked},
                  {"locked_limit_bytes", limit_json(status.limits.locked)}}},
                {"engines", Json::array({engine})},
                {"routes", Json::array()},
                {"storage_clients", Json::array()},
                {"workers", workers_json(status.workers)},
                {"ports", ports_json(status.workers)}};
  for (const auto& route : status.routes) whole["routes"].push_back(route_json(route));
  whole["clients"] = clients_json(status.clients);
  whole["client_metrics"] = status.client_metrics;
  whole["drained_clients"] = Json::array();
  for (const auto& [client, route] : status.drained_clients) {
    whole["drained_clients"].push_back({{"client", client}, {"route", route}});
  }
  for (const auto& client : status.storage_clients) {
    whole["storage_clients"].push_back(storage_client_json(client));
  }
  if (list_connections) {
    Json& list = whole["connections"] = Json::array();
    for (const auto& connection : status.connections) list.push_back(connection_json(connection));
  }
  return whole;
}

}  // namespace ibrelay::admin
