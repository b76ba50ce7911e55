#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/log/log.hpp"
#include "config/kind_settings.hpp"
#include "ibrelay/address.hpp"
#include "protocols/protocol.hpp"
#include "rdma/queues/queues.hpp"

// The validated settings. docs/configuration.md explains each.
namespace ibrelay::config {

using Duration = std::chrono::nanoseconds;

/// Where a value was written, for messages. Origins compare equal, so that moving a value within
/// a file is no change.
struct Origin {
  /// The file's path. Empty for a flag.
  std::string file;
  int line = 0;
  /// The name of the key or flag.
  std::string key;

  bool operator==(const Origin& /*other*/) const { return true; }
};

/// A key given on the command line, such as {"--log-level", "debug"}.
struct Flag {
  std::string name;
  std::string value;

  bool operator==(const Flag&) const = default;
};

struct Endpoint {
  /// The host as it was written: a numeric address or a name.
  std::string host;
  /// The port, which is zero for a source or a multicast group.
  std::uint16_t port = 0;
  /// Absent for a name. resolve_local_names() fills it in for listeners and sources; the relay
  /// looks up backends in the background.
  std::optional<Address> address;
  Origin origin;

  [[nodiscard]] std::string to_string() const {
    if (port == 0) return host;
    const bool bracketed = host.find(':') != std::string::npos;
    return (bracketed ? '[' + host + ']' : host) + ':' + std::to_string(port);
  }
  bool operator==(const Endpoint&) const = default;
};

/// How a backend's health is checked.
struct Check {
  /// If absent, the backend is not checked. A check that takes this long has failed.
  std::optional<Duration> interval = std::chrono::seconds(2);
  /// How many checks in a row must pass to bring the backend up, or fail to take it down.
  std::uint32_t rise = 2;
  std::uint32_t fall = 3;

  bool operator==(const Check&) const = default;
};

struct Subnet {
  Address address;
  unsigned prefix_length = 0;

  bool operator==(const Subnet&) const = default;
};

struct Backend {
  std::string name;
  Endpoint endpoint;
  /// The backend's source address, or else the route's. If absent, the routing table chooses.
  std::optional<Endpoint> source;
  bool backup = false;
  std::uint32_t weight = 1;
  /// The backend's own health check, or else the route's.
  std::optional<Check> check;
  /// The NQNs that the backend serves. If backends list them, a client goes to one that lists the
  /// subsystem that it asks for.
  std::vector<std::string> subsystems;
  /// The clients that the backend serves. If backends list them, a client goes only to the backend
  /// with the narrowest subnet that contains it.
  std::optional<std::vector<Subnet>> clients;
  /// On a route with `same_backend_as`, the name of the other route's backend on the same host. It
  /// is hashed in place of `name`, so that both routes choose the same host for a client.
  std::string ranked_as;

  bool operator==(const Backend&) const = default;
};

/// Says from which source address the relay dials on behalf of some clients.
struct SourceRule {
  Subnet clients;
  /// Either one address for all those clients, or a range of the same size that maps them one to
  /// one.
  Subnet addresses;
  Origin origin;

  bool operator==(const SourceRule&) const = default;
};

enum class Balance : std::uint8_t { round_robin, least_connections, client_address };

/// How much a route and each of its clients may carry, in bytes and in messages a second.
struct RateLimits {
  std::optional<std::uint64_t> max_bandwidth;
  std::optional<std::uint64_t> max_rate;
  std::optional<std::uint64_t> max_bandwidth_per_client;
  std::optional<std::uint64_t> max_rate_per_client;
  /// The route's share of a full port. If no route has a weight, ports are not shared out.
  std::optional<std::uint64_t> weight;

  bool operator==(const RateLimits&) const = default;
};

/// The clients in a subnet, or the NVMe host with an NQN. With neither, it selects every client.
struct ClientSelector {
  std::optional<Subnet> subnet;
  std::string host;

  bool operator==(const ClientSelector&) const = default;
};

/// What each of some clients may carry, in place of the route's limits for one client. A rate that
/// is absent is left to a wider limit.
struct ClientLimit {
  /// The rate that frees the clients of every wider limit for one client.
  static constexpr std::uint64_t off = 0;
  using Rate = std::optional<std::uint64_t>;

  ClientSelector clients;
  Rate max_bandwidth;
  Rate max_rate;

  bool operator==(const ClientLimit&) const = default;
};

/// The keys `capture` and `capture_size`, for the Settings of each kind that carries datagrams.
struct CaptureFile {
  /// The path of the pcap file. It is empty if nothing is captured.
  std::string path;
  std::uint64_t size = std::uint64_t{64} << 20;

  bool operator==(const CaptureFile&) const = default;
};

class RouteKind;

/// One route. The settings that belong to one kind of route are in `kind_settings`. Those here are
/// read by code that all kinds share, and each kind says which of them it takes. See route_of().
struct Route {
  std::string name;
  const RouteKind* kind = nullptr;
  /// The value of the key `protocol`.
  std::string_view protocol;
  KindSettings kind_settings;

  Endpoint listen;
  std::vector<Backend> backends;
  /// A client that matches no rule gets its backend's `source`.
  std::vector<SourceRule> source_rules;
  Balance balance = Balance::round_robin;
  /// The name of the route that this one is tied to, or empty.
  std::string same_backend_as;
  Origin tie_origin;
  /// The route is at either end of a `same_backend_as`, so each client is pinned to one backend.
  bool is_tied = false;
  /// The backends are nodes of one server, so a client that keeps state there may still fail over.
  /// Only `nfs` and `iser` have the key, but tied routes and child routes of any kind inherit it.
  bool clustered = false;
  /// For a child route, such as an NFSv3 side channel, the name of the route that it was made for.
  /// It is empty for a route that the user wrote.
  std::string parent;
  /// A problem with the route has been reported, so some of its values may be missing. No route of
  /// a Config that was accepted has one.
  bool has_problem = false;
  std::uint32_t window = 64;
  Duration connect_timeout = std::chrono::seconds(15);
  /// If absent, the leg to the backend uses the client's value.
  std::optional<std::uint8_t> type_of_service;
  std::optional<std::uint8_t> service_level;

  // The next four are the timers of reliable connections.
  /// If absent, the delay is derived from the route's rate limits.
  std::optional<Duration> rnr_delay;
  Duration close_timeout = std::chrono::seconds(30);
  /// If absent, peers are not probed.
  std::optional<Duration> keepalive = std::chrono::seconds(10);
  /// If absent, the timeout is derived from the path.
  std::optional<Duration> ack_timeout;

  /// If absent, only the relay's own memory_limit applies.
  std::optional<std::uint64_t> memory_limit;
  /// Memory that no other route may take.
  std::optional<std::uint64_t> memory_reserve;
  /// If absent, only memory limits the connections.
  std::optional<std::uint32_t> max_connections;
  std::optional<std::uint32_t> max_connections_per_client;
  /// New connections a second, from all clients together.
  std::optional<std::uint32_t> max_connect_rate;
  /// A client must match no `deny` and, unless `allow` is empty, some `allow`.
  std::vector<Subnet> allow;
  std::vector<Subnet> deny;
  RateLimits rate_limits;
  std::vector<ClientLimit> client_limits;

  [[nodiscard]] std::string_view protocol_name() const { return protocol; }
  /// Returns `listen`, and the second listen address if the kind has one.
  [[nodiscard]] std::vector<Endpoint> listen_endpoints() const;
  bool operator==(const Route&) const = default;
};

struct Workers {
  /// An RDMA device or a network interface.
  std::string device;
  /// If absent, the entry covers every port of the device.
  std::optional<std::uint8_t> port;
  /// The port gets one worker on each of these CPUs.
  std::vector<unsigned> cpus;

  bool operator==(const Workers&) const = default;
};

struct Config {
  log::Settings log;
  /// If absent, the limit is half of the memory of the machine or cgroup.
  std::optional<std::uint64_t> memory_limit;
  /// How long an idle worker polls before it sleeps. If absent, it never sleeps.
  std::optional<Duration> spin = std::chrono::microseconds(200);
  queues::DataPath data_path = queues::DataPath::verbs;
  Duration stop_timeout = std::chrono::seconds(30);
  /// The socket's path. Empty for this user's default.
  std::string admin_socket;
  std::optional<Endpoint> http;
  /// The names that the HTTP server accepts in a Host header, besides those that it always accepts.
  std::vector<std::string> http_names;
  std::optional<std::uint32_t> client_metrics;
  std::vector<Workers> workers;
  std::vector<Route> routes;

  bool operator==(const Config&) const = default;
};

}  // namespace ibrelay::config
