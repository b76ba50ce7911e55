#include "admin/status/status_json.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <limits>
#include <set>

#include "admin/status/fields.hpp"
#include "admin/status/ports.hpp"
#include "config/client_limits.hpp"

namespace ibrelay::admin {
namespace {

using worker::CommandTotals;

/// Calls getpid() only once, because each of 10,000 list entries may need it.
pid_t engine_pid() {
  static const pid_t pid = getpid();
  return pid;
}

double seconds_json(os::Duration duration) {
  return static_cast<double>(duration / std::chrono::milliseconds(1)) / 1000;
}

Json reasons_json(const std::map<control::Reason, std::uint64_t>& counts) {
  Json named = Json::object();
  for (const auto& [key, count] : counts) named[std::string(name_of(key))] = count;
  return named;
}

/// Empty buckets are left out.
Json histogram_json(const CommandTotals& totals, std::size_t delay) {
  Json buckets = Json::object();
  for (std::size_t bucket = 0; bucket < worker::time_buckets; ++bucket) {
    const std::uint64_t count = totals.buckets[bucket][delay];
    if (count != 0) buckets[bucket_name(bucket)] = count;
  }
  return buckets;
}

/// Makes an object of each item's projection, under the name at the same index.
Json members_json(const auto& names, const auto& items, auto projection) {
  Json object;
  for (std::size_t index = 0; index < names.size(); ++index) {
    object[std::string(names[index])] = std::invoke(projection, items[index]);
  }
  return object;
}

void write_commands(FieldWriter out, const CommandTotals& totals, const worker::Backlog& backlog) {
  const auto by_operation = [&](const char* name, auto member) {
    out.field(name, FieldType::counter_map,
              members_json(worker::operation_names, totals.operations, member));
  };
  by_operation("count", &CommandTotals::OfOperation::commands);
  by_operation("bytes", &CommandTotals::OfOperation::bytes);
  by_operation("errors", &CommandTotals::OfOperation::errors);
  out.field("microseconds", FieldType::counter_map,
            members_json(worker::delay_names, totals.microseconds, std::identity()));
  out.gauge("outstanding", backlog.commands);
  out.field("oldest", FieldType::oldest,
            {{"seconds", seconds_json(backlog.oldest)},
             {"at", backlog.commands != 0 ? name_of(backlog.oldest_at) : ""}});
}

void write_histograms(FieldWriter out, const CommandTotals& totals) {
  for (std::size_t index = 0; index < worker::delay_names.size(); ++index) {
    out.field(std::string(worker::delay_names[index]), FieldType::counter_map,
              histogram_json(totals, index));
  }
}

void write_identity(FieldWriter out, const std::optional<protocols::Identity>& identity) {
  if (!out.includes(identity.has_value())) return;
  out.attribute("host", identity ? identity->host : "");
  out.attribute("subsystem", identity ? identity->subsystem : "");
}

void write_sender(FieldWriter out, const control::Counts& counts, const control::Credits& credits,
                  std::uint64_t blocked) {
  out.counter("messages", counts.received);
  out.counter("bytes", counts.bytes);
  out.counter("confirmed", counts.confirmed);
  out.counter("unconfirmed", counts.unconfirmed);
  out.counter("discarded", counts.discarded);
  out.counter("abandoned", counts.abandoned);
  out.counter("window_full", counts.window_full);
  out.gauge("credits", credits.window);
  out.gauge("credits_in_use", credits.in_use);
  out.field("credits_low_water", FieldType::minimum,
            credits.window != 0 ? Json(credits.low_water) : Json());
  out.gauge("blocked", blocked);
}

void write_traffic(FieldWriter out, const control::Totals& totals, const control::Usage& usage,
                   bool with_histograms) {
  for (const worker::Side side : worker::both_sides) {
    out.object(fmt::format("from_{}", name_of(side)), [&](FieldWriter sender) {
      write_sender(sender, totals.from[side], usage.credits[side], usage.blocked[side]);
    });
  }
  out.object("staging", [&](FieldWriter staging) {
    staging.counter("pulled_bytes", totals.pulled_bytes);
    staging.counter("pushed_bytes", totals.pushed_bytes);
    staging.counter("waits", totals.staging_waits);
    staging.gauge("bytes_in_use", usage.staging_bytes);
  });
  out.object("throttle", [&](FieldWriter throttle) {
    throttle.counter("waits", totals.throttle_waits);
    throttle.counter("overdue", totals.throttle_overdue);
  });
  Json drops = Json::object();
  for (const auto& [cause, count] : totals.drops) drops[std::string(cause)] = count;
  out.field("drops", FieldType::counter_map, std::move(drops));
  if (!out.includes(totals.commands.has_value())) return;
  out.object("commands", [&](FieldWriter commands) {
    const CommandTotals counts = totals.commands.value_or(CommandTotals());
    write_commands(commands, counts, usage.backlog);
    if (!with_histograms) return;
    commands.object("histograms", [&](FieldWriter each) { write_histograms(each, counts); });
  });
}

void write_backend(FieldWriter out, const control::BackendStatus& backend) {
  out.attribute("name", backend.name);
  out.attribute("address", backend.address);
  out.attribute("backup", backend.backup);
  out.attribute("draining", backend.draining);
  out.attribute("removed", backend.removed);
  out.attribute("health", name_of(backend.health));
  out.attribute("up", backend.health != control::Health::down);
  out.attribute("last_failure", backend.last_failure);
  out.gauge("connections", backend.connections);
  out.counter("accepted", backend.accepted);
  out.counter("failures", backend.failures);
}

void write_route(FieldWriter out, const control::RouteStatus& route) {
  out.attribute("name", route.name);
  out.attribute("listen", route.listen);
  out.attribute("protocol", route.protocol);
  out.attribute("ready", route.not_ready_reason.empty());
  out.attribute("obstacle", route.not_ready_reason);
  out.attribute("listening", route.listening);
  out.attribute("listen_failure", route.listen_failure);
  out.attribute("draining", route.draining);
  out.attribute("removed", route.removed);
  out.gauge("connections", route.connections);
  out.attribute("capacity", route.fit.connections);
  out.attribute("limited_by", route.fit.limited_by);
  out.object("memory", [&](FieldWriter memory) {
    memory.gauge("used_bytes", route.memory_used);
    memory.gauge("borrowed_bytes", route.memory_borrowed);
    memory.counter("loans", route.loans);
    memory.counter("shortages", route.shortages);
  });
  out.counter("accepted", route.accepted);
  out.field("closes", FieldType::counter_map, reasons_json(route.closes));
  out.counter("abnormal_closes", route.abnormal_closes);
  out.field("rejections", FieldType::counter_map, reasons_json(route.rejections));
  out.list("backends", FieldType::named_list, route.backends, write_backend);
  write_traffic(out, route.totals, route.usage, /*with_histograms=*/true);
}

void write_leg(FieldWriter out, const control::LegAddresses& leg) {
  const auto text = [](const Address& address) {
    return address.family() == AF_UNSPEC ? "" : address.to_string();
  };
  out.attribute("address", text(leg.peer));
  out.attribute("local", text(leg.local));
  out.attribute("device", leg.device);
}

/// Writes those of a client's two limits that are present.
void write_rates(FieldWriter out, config::ClientLimit::Rate bandwidth,
                 config::ClientLimit::Rate rate) {
  if (out.includes(bandwidth.has_value())) out.attribute("max_bandwidth", bandwidth.value_or(0));
  if (out.includes(rate.has_value())) out.attribute("max_rate", rate.value_or(0));
}

void write_connection(FieldWriter out, const control::ConnectionStatus& connection) {
  out.attribute("id", connection.id);
  out.attribute("engine", engine_pid());
  out.attribute("route", connection.route);
  out.attribute("backend", connection.backend);
  out.attribute("state", connection.state);
  out.attribute("age_seconds", seconds_json(connection.age));
  out.object("client", [&](FieldWriter leg) { write_leg(leg, connection.legs.client); });
  out.object("server", [&](FieldWriter leg) { write_leg(leg, connection.legs.server); });
  write_traffic(out, connection.totals, connection.usage, /*with_histograms=*/false);
  write_identity(out, connection.identity);
  if (out.includes(!connection.job.empty())) out.attribute("job", connection.job);
  write_rates(out, connection.max_bandwidth, connection.max_rate);
  if (!out.includes(connection.group != 0)) return;
  out.attribute("group", connection.group);
  if (out.includes(connection.identity.has_value())) {
    out.attribute("queue", connection.identity ? Json(connection.identity->queue) : Json());
  }
}

void write_storage_client(FieldWriter out, const control::StorageClientStatus& client) {
  out.attribute("id", client.id);
  out.attribute("engine", engine_pid());
  out.attribute("route", client.route);
  out.attribute("backend", client.backend);
  out.attribute("address", client.address);
  out.gauge("connections", client.connections);
  out.object("commands", [&](FieldWriter commands) {
    write_commands(commands, client.commands, client.backlog);
  });
  write_identity(out, client.identity);
}

void write_client(FieldWriter out, const control::ClientStatus& client) {
  out.attribute("address", client.address);
  out.attribute("engine", engine_pid());
  out.attribute("route", client.route);
  out.attribute("backend", client.backend);
  out.gauge("connections", client.traffic.connections);
  out.counter("messages_in", client.traffic.messages.client);
  out.counter("messages_out", client.traffic.messages.server);
  out.counter("bytes_in", client.traffic.bytes.client);
  out.counter("bytes_out", client.traffic.bytes.server);
}

void write_process(FieldWriter out, const control::ProcessStatus& process) {
  out.attribute("id", process.id);
  out.attribute("engine", engine_pid());
  out.attribute("route", process.route);
  out.attribute("job", process.job);
  out.attribute("host", process.host);
  out.attribute("address", process.address);
  out.attribute("pid", process.pid);
  out.attribute("program", process.program);
  out.attribute("state", process.state);
  out.gauge("pairs", process.traffic.pairs);
  out.gauge("flows", process.traffic.flows);
  out.counter("messages_in", process.traffic.messages_in);
  out.counter("messages_out", process.traffic.messages_out);
  out.counter("bytes_in", process.traffic.bytes_in);
  out.counter("bytes_out", process.traffic.bytes_out);
}

void write_drained_clients(FieldWriter out, const control::DrainedClients& drained) {
  out.attribute("client", drained.client);
  out.attribute("route", drained.route);
}

void write_limited_clients(FieldWriter out, const control::RuntimeLimit& limit) {
  out.attribute("client", limit.clients.subnet ? format_selector(limit.clients) : "");
  out.attribute("host", limit.clients.host);
  out.attribute("route", limit.route);
  write_rates(out, limit.max_bandwidth, limit.max_rate);
}

void write_worker(FieldWriter out, const control::WorkerStatus& worker, std::size_t id) {
  out.attribute("id", id);
  out.attribute("engine", engine_pid());
  out.attribute("device", worker.device);
  out.attribute("port", worker.port);
  out.attribute("cpu", worker.cpu);
  out.attribute("data_path", worker.data_path);
  out.gauge("legs", worker.legs);
  out.counter("completions", worker.completions);
  out.counter("send_posts", worker.send_posts);
  out.counter("receive_posts", worker.receive_posts);
  out.counter("sleeps", worker.sleeps);
  out.gauge("completion_queues", worker.completion_queues);
  out.gauge("completion_capacity", worker.completion_capacity);
  out.gauge("completions_reserved", worker.completions_reserved);
}

using DevicePort = std::pair<std::string, unsigned>;

std::vector<DevicePort> ports_in_use(const std::vector<control::WorkerStatus>& workers) {
  std::set<DevicePort> ports;
  for (const control::WorkerStatus& worker : workers) ports.emplace(worker.device, worker.port);
  return {ports.begin(), ports.end()};
}

void write_port(FieldWriter out, const DevicePort& port) {
  const auto& [device, number] = port;
  const PortHealth health =
      read_port_health(fmt::format("/sys/class/infiniband/{}/ports/{}", device, number));
  out.attribute("device", device);
  out.attribute("port", number);
  out.attribute("state", health.state);
  out.attribute("rate", health.rate);
  out.field("errors", FieldType::counter_map, health.errors);
  out.field("congestion", FieldType::counter_map, health.congestion);
}

void write_engine(FieldWriter out, const control::Status& status) {
  // status.used.connections would also count the places that are reserved for NVMe queues.
  std::uint64_t connections = 0;
  for (const auto& route : status.routes) connections += route.connections;
  out.attribute("pid", engine_pid());
  out.attribute("version", IBRELAY_VERSION);
  out.attribute("state", "current");
  out.attribute("responding", true);
  out.attribute("uptime_seconds", seconds_json(status.uptime));
  out.gauge("connections", connections);
  out.gauge("memory_bytes", status.used.memory);
}

void write_status(FieldWriter out, const control::Status& status, bool list_connections) {
  out.attribute("schema", status_schema);
  out.attribute("version", IBRELAY_VERSION);
  out.attribute("ready", status.ready);
  out.attribute("obstacle", status.not_ready_reason);
  out.attribute("draining", status.draining);
  out.attribute("stopping", status.stopping);
  out.attribute("uptime_seconds", seconds_json(status.uptime));
  out.attribute("client_metrics", status.client_metrics);
  out.object("memory", [&](FieldWriter memory) {
    const bool has_memlock = status.limits.locked != std::numeric_limits<std::uint64_t>::max();
    memory.gauge("used_bytes", status.used.memory);
    memory.gauge("set_aside_bytes", status.set_aside);
    memory.attribute("limit_bytes", status.limits.memory);
    memory.gauge("locked_bytes", status.used.locked);
    memory.attribute("locked_limit_bytes", has_memlock ? Json(status.limits.locked) : Json());
  });
  out.list("engines", FieldType::engine_list, std::vector{engine_pid()},
           [&](FieldWriter engine, pid_t /*pid*/) { write_engine(engine, status); });
  out.list("routes", FieldType::named_list, status.routes, write_route);
  out.list("clients", FieldType::engine_list, status.clients, write_client);
  out.list("storage_clients", FieldType::engine_list, status.storage_clients, write_storage_client);
  out.list("processes", FieldType::engine_list, status.processes, write_process);
  out.list("drained_clients", FieldType::attribute, status.drained_clients, write_drained_clients);
  out.list("limited_clients", FieldType::attribute, status.limited_clients, write_limited_clients);
  std::size_t next_id = 0;
  out.list("workers", FieldType::engine_list, status.workers,
           [&](FieldWriter entry, const auto& worker) { write_worker(entry, worker, next_id++); });
  out.list("ports", FieldType::port_list, ports_in_use(status.workers), write_port);
  if (list_connections) {
    out.list("connections", FieldType::engine_list, status.connections, write_connection);
  }
}

}  // namespace

std::string bucket_name(std::size_t bucket) {
  return bucket + 1 == worker::time_buckets ? "more" : std::to_string(1U << bucket);
}

Json to_status_json(const control::Status& status, bool list_connections) {
  Json json;
  write_status(FieldWriter(json), status, list_connections);
  return json;
}

const Fields& status_fields() {
  static const Fields fields = [] {
    Fields declared;
    write_status(FieldWriter(declared), {}, /*list_connections=*/true);
    return declared;
  }();
  return fields;
}

}  // namespace ibrelay::admin
