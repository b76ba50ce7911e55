#pragma once

#include <nlohmann/json.hpp>

#include "admin/status/slow_side.hpp"
#include "admin/status/status_json.hpp"

namespace ibrelay::admin::samples {

/// A name that would break the page or a metric's label if it were not escaped.
inline const std::string odd_name = "<img src=x onerror=\"document.title='run'\">\\é";

/// One route with one connection, whose client has sent 1,000 messages of 125 bytes a second.
inline control::Status status_after(std::uint64_t seconds, const std::string& route = "disks") {
  control::Totals totals;
  totals.from.client = {.received = 1000 * seconds, .bytes = 125'000 * seconds};
  const control::Usage usage{.credits = {{64, 1, 60}, {64, 0, 64}}};
  const Address client = Address::from_numeric("192.0.2.2", 40000).value();
  return {.ready = true,
          .uptime = std::chrono::seconds(seconds),
          .limits = {.memory = 1U << 30, .locked = UINT64_MAX},
          .used = {.memory = 1U << 23, .locked = 1U << 24, .connections = 1},
          .routes = {{.name = route,
                      .listen = "192.0.2.1:7471",
                      .protocol = "messages",
                      .listening = true,
                      .connections = 1,
                      .accepted = 3,
                      .fit = {.connections = 128, .limited_by = "memory_limit"},
                      .totals = totals,
                      .usage = usage,
                      .closes = {{control::Reason::client_disconnected, 2}},
                      .rejections = {{control::Reason::denied, 5}},
                      .backends = {{.name = "one",
                                    .health = control::Health::up,
                                    .connections = 1,
                                    .accepted = 3}}}},
          .workers = {{.device = "no_such_device", .port = 1, .cpu = 2}},
          .connections = {{.id = 7,
                           .route = route,
                           .backend = "one",
                           .state = "open",
                           .legs = {{.peer = client}, {}},
                           .totals = totals,
                           .usage = usage}},
          .clients = {{"192.0.2.2", route, "one", {1, {1000 * seconds, 0}, {125'000 * seconds, 0}}},
                      {"192.0.2.20", route, "one", {3, {seconds, seconds}, {0, 250 * seconds}}}},
          .client_metrics = 1};
}

/// Makes the route an NVMe one, whose host reads 100 blocks a second and has a write stuck.
inline control::Status with_storage(control::Status status) {
  const auto seconds = static_cast<std::uint64_t>(status.uptime / std::chrono::seconds(1));
  worker::CommandTotals commands;
  commands.operations[1] = {100 * seconds, 409'600 * seconds, 2};
  commands.microseconds[0] = 300'000 * seconds;
  commands.buckets[12][0] = 100 * seconds;
  const worker::Backlog backlog{1, status.uptime, worker::Delay::server};
  const protocols::Identity identity{odd_name, "nqn.2014-08.org.example:disk"};
  status.routes[0].totals.commands = status.connections[0].totals.commands = commands;
  status.routes[0].usage.backlog = status.connections[0].usage.backlog = backlog;
  status.connections[0].identity = identity;
  status.connections[0].group = 7;
  status.storage_clients = {
      {7, status.routes[0].name, "one", "192.0.2.2", identity, 1, commands, backlog}};
  return status;
}

/// Adds a tunnel's job of three processes on two hosts, each of which sends 1,000 bytes a second.
/// The last has a link to a second route, which is draining. An idle job has one process.
inline control::Status with_jobs(control::Status status) {
  const auto seconds = static_cast<std::uint64_t>(status.uptime / std::chrono::seconds(1));
  const control::ProcessTraffic traffic{.pairs = 2, .bytes_in = 1000 * seconds};
  status.processes = {
      {20, "tunnel", "idle", "", "192.0.2.9", 5, odd_name, "linked"},
      {21, "tunnel", "4711", "node1", "192.0.2.2", 10, "solver", "linked", traffic},
      {22, "tunnel", "4711", "node1", "192.0.2.2", 11, "solver", "linked", traffic},
      {23, "tunnel", "4711", "node2", "198.51.100.2", 10, "solver", "linked", traffic},
      {24, "second", "4711", "node2", "198.51.100.2", 10, "solver", "draining"}};
  return status;
}

/// Adds the slow sides to a status, as the server would if it had served `before` just earlier.
inline Json as_served(Json status, Json before = {}) {
  SlowSideDetector detector;
  if (!before.is_null()) detector.annotate(before);
  detector.annotate(status);
  return status;
}

/// Answers every request with `reply`.
class FixedService final : public Service {
 public:
  Json handle(const Json& /*request*/) override { return reply; }

  Json reply = as_served(to_status_json(status_after(1), false));
};

}  // namespace ibrelay::admin::samples
