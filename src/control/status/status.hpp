#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/clock.hpp"
#include "config/config.hpp"
#include "control/status/close_reason.hpp"
#include "control/status/cost.hpp"
#include "ibrelay/address.hpp"
#include "worker/common/command_counters.hpp"
#include "worker/common/side.hpp"

// A copy of the relay's state at one moment.
namespace ibrelay::control {

/// The messages from one side. Counts only grow.
struct Counts {
  std::uint64_t received = 0;
  std::uint64_t bytes = 0;
  /// Acknowledged by the other side.
  std::uint64_t confirmed = 0;
  /// These two are set at the close. The first counts messages that were forwarded but never
  /// acknowledged, and the second those that were never forwarded.
  std::uint64_t unconfirmed = 0;
  std::uint64_t discarded = 0;
  /// Messages that were undelivered at the close but are not lost, because a staged connection's
  /// client repeats its requests, and a tunnel's program gets error completions.
  std::uint64_t abandoned = 0;
  /// How often this side was left without credit.
  std::uint64_t window_full = 0;

  Counts& operator+=(const Counts& other) {
    received += other.received;
    bytes += other.bytes;
    confirmed += other.confirmed;
    unconfirmed += other.unconfirmed;
    discarded += other.discarded;
    abandoned += other.abandoned;
    window_full += other.window_full;
    return *this;
  }
};

struct Totals {
  worker::PerSide<Counts> from{};
  std::uint64_t pulled_bytes = 0;
  std::uint64_t pushed_bytes = 0;
  std::uint64_t staging_waits = 0;
  /// Datagrams received and not sent on, by cause. Empty for other protocols.
  std::map<std::string_view, std::uint64_t> drops;
  /// Absent unless the connections are staged ones.
  std::optional<worker::CommandTotals> commands;
  std::uint64_t throttle_waits = 0;
  std::uint64_t throttle_overdue = 0;

  [[nodiscard]] std::uint64_t undelivered() const {
    return from.client.unconfirmed + from.client.discarded + from.server.unconfirmed +
           from.server.discarded;
  }
  Totals& operator+=(const Totals& other) {
    from.client += other.from.client;
    from.server += other.from.server;
    pulled_bytes += other.pulled_bytes;
    pushed_bytes += other.pushed_bytes;
    staging_waits += other.staging_waits;
    throttle_waits += other.throttle_waits;
    throttle_overdue += other.throttle_overdue;
    for (const auto& [cause, count] : other.drops) drops[cause] += count;
    if (other.commands) (commands ? *commands : commands.emplace()) += *other.commands;
    return *this;
  }
};

/// The credits of one sender. Those in use wait for the other side, so a full window means that
/// the other side is the slow one.
struct Credits {
  std::uint64_t window = 0;
  std::uint64_t in_use = 0;
  /// The fewest credits that were ever free.
  std::uint64_t low_water = 0;

  Credits& operator+=(const Credits& other) {
    if (other.window == 0) return *this;
    low_water = window == 0 ? other.low_water : std::min(low_water, other.low_water);
    window += other.window;
    in_use += other.in_use;
    return *this;
  }
};

/// What one connection, or several together, hold at this moment.
struct Usage {
  worker::PerSide<Credits> credits{};
  /// How many open connections have no credit left for this side.
  worker::PerSide<std::uint64_t> blocked{};
  std::uint64_t staging_bytes = 0;
  worker::Backlog backlog;

  Usage& operator+=(const Usage& other) {
    for (const worker::Side side : worker::both_sides) {
      credits[side] += other.credits[side];
      blocked[side] += other.blocked[side];
    }
    staging_bytes += other.staging_bytes;
    backlog += other.backlog;
    return *this;
  }
};

struct LegAddresses {
  Address peer;
  Address local;
  std::string device;
};

struct ConnectionStatus {
  std::uint64_t id = 0;
  std::string route;
  std::string backend;
  /// "waiting", "connecting", "open" or "closing".
  std::string_view state;
  os::Duration age{};
  worker::PerSide<LegAddresses> legs;
  Totals totals;
  Usage usage;
  /// The id of the connection that leads its group, or zero.
  std::uint64_t group = 0;
  std::optional<protocols::Identity> identity;
  /// Empty except in a tunnel.
  std::string job;
  /// The limits for one client that apply to the connection.
  std::optional<std::uint64_t> max_bandwidth;
  std::optional<std::uint64_t> max_rate;
};

/// What a tunnel has carried for one process. `in` is from the process, and `out` to it.
struct ProcessTraffic {
  std::uint64_t pairs = 0;
  std::uint64_t flows = 0;
  std::uint64_t messages_in = 0;
  std::uint64_t messages_out = 0;
  std::uint64_t bytes_in = 0;
  std::uint64_t bytes_out = 0;

  ProcessTraffic& operator+=(const ProcessTraffic& other) {
    pairs += other.pairs;
    flows += other.flows;
    messages_in += other.messages_in;
    messages_out += other.messages_out;
    bytes_in += other.bytes_in;
    bytes_out += other.bytes_out;
    return *this;
  }
};

/// A process that has a link to a tunnel.
struct ProcessStatus {
  /// The id of its link.
  std::uint64_t id = 0;
  std::string route;
  std::string job;
  std::string host;
  std::string address;
  std::uint32_t pid = 0;
  std::string program;
  /// "linked", "draining" or "retiring".
  std::string_view state;
  /// The pairs and flows are those that are open now.
  ProcessTraffic traffic;
};

/// What one address has sent and been sent. The bytes include those that were staged.
struct ClientTraffic {
  std::uint64_t connections = 0;
  worker::PerSide<std::uint64_t> messages{};
  worker::PerSide<std::uint64_t> bytes{};

  void add(const Totals& totals) {
    messages.client += totals.from.client.received;
    messages.server += totals.from.server.received;
    bytes.client += totals.from.client.bytes + totals.pulled_bytes;
    bytes.server += totals.from.server.bytes + totals.pushed_bytes;
  }
};

struct ClientStatus {
  std::string address;
  std::string route;
  std::string backend;
  ClientTraffic traffic;
};

struct DrainedClients {
  std::string client;
  /// Empty for every route.
  std::string route;
};

/// A limit that `ibrelay limit` has set.
struct RuntimeLimit : config::ClientLimit {
  /// Empty for all routes together.
  std::string route;

  bool operator==(const RuntimeLimit&) const = default;
};

/// The open connections of one NVMe controller, or of one host on another staged route.
struct StorageClientStatus {
  /// The id of its first connection.
  std::uint64_t id = 0;
  std::string route;
  std::string backend;
  std::string address;
  std::optional<protocols::Identity> identity;
  std::uint64_t connections = 0;
  worker::CommandTotals commands;
  worker::Backlog backlog;
};

/// What a backend's checks show, or else its last connect.
enum class Health : std::uint8_t { unknown, up, down };

inline std::string_view name_of(Health health) {
  if (health == Health::unknown) return "unknown";
  return health == Health::up ? "up" : "down";
}

struct BackendStatus {
  std::string name;
  std::string address;
  bool backup = false;
  bool draining = false;
  Health health = Health::unknown;
  std::string last_failure;
  std::uint64_t connections = 0;
  std::uint64_t accepted = 0;
  std::uint64_t failures = 0;
  /// A reload took the backend away, but it still has connections.
  bool removed = false;
};

struct RouteStatus {
  std::string name;
  std::string listen;
  std::string protocol;
  bool listening = false;
  /// Why the route is not listening.
  std::string listen_failure;
  bool draining = false;
  /// A reload took the route away, but it still has connections.
  bool removed = false;
  std::uint64_t connections = 0;
  std::uint64_t accepted = 0;
  Fit fit;
  std::uint64_t memory_used = 0;
  std::uint64_t memory_borrowed = 0;
  std::uint64_t loans = 0;
  std::uint64_t shortages = 0;
  /// The traffic of open and closed connections together.
  Totals totals;
  Usage usage;
  std::map<Reason, std::uint64_t> closes;
  std::uint64_t abnormal_closes = 0;
  std::map<Reason, std::uint64_t> rejections;
  std::vector<BackendStatus> backends;
  /// Why a new client of this route would not be served. Empty if one would.
  std::string not_ready_reason;
};

struct WorkerStatus {
  std::string device;
  unsigned port = 0;
  unsigned cpu = 0;
  /// The legs whose arrivals the worker handles.
  std::uint64_t legs = 0;
  std::uint64_t completions = 0;
  /// Chains of sends, each of which rings a doorbell.
  std::uint64_t send_posts = 0;
  std::uint64_t receive_posts = 0;
  std::uint64_t sleeps = 0;
  std::uint64_t completion_queues = 0;
  std::uint64_t completion_capacity = 0;
  std::uint64_t completions_reserved = 0;
  /// The data path that new connections take on its device.
  std::string_view data_path = "verbs";
};

struct Status {
  /// Whether a new client would be served. If not, `not_ready_reason` says why.
  bool ready = false;
  bool draining = false;
  bool stopping = false;
  os::Duration uptime{};
  /// `locked` is the largest value of its type where memlock does not apply.
  Cost limits;
  Cost used;
  /// Memory that is kept free, so that open connections can always lease enough for their largest
  /// request.
  std::uint64_t set_aside = 0;
  std::vector<RouteStatus> routes;
  std::vector<WorkerStatus> workers;
  /// Every connection, if the caller asked for them.
  std::vector<ConnectionStatus> connections;
  /// Why the relay is not ready.
  std::string not_ready_reason;
  std::vector<StorageClientStatus> storage_clients;
  std::vector<ClientStatus> clients;
  std::vector<DrainedClients> drained_clients;
  /// How many clients have metrics of their own.
  std::uint32_t client_metrics = 0;
  std::vector<ProcessStatus> processes;
  std::vector<RuntimeLimit> limited_clients;
};

}  // namespace ibrelay::control
