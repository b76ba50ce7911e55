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
  /// The key or flag.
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
  /// If absent, it is not checked. A check that takes this long has failed.
  std::optional<Duration> interval = std::chrono::seconds(2);
  /// How many checks in a row bring it up, and take it down.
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
  /// Its own, or else the route's.
  std::optional<Check> check;
  /// If the backends of a route list these, a client goes to one that lists what it asks for.
  std::vector<std::string> subsystems;
  /// If the backends of a route list these, a client goes only to the one with its narrowest match.
  std::optional<std::vector<Subnet>> clients;
  /// On a route with `same_backend_as`, the name of the other route's backend on this host.
  std::string ranked_as;

  bool operator==(const Backend&) const = default;
};

/// Which of the relay's addresses stands for some clients.
struct SourceRule {
  Subnet clients;
  /// One address for them all, or a range of the same size with one for each.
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
  /// Unless some route has one, a full worker or port serves whatever comes first.
  std::optional<std::uint64_t> weight;

  bool operator==(const RateLimits&) const = default;
};

class RouteKind;

/// One route. A setting that only one kind of route has is in `kind_settings`; those that several
/// kinds share are here, and each kind says which of them it takes. See route_of().
struct Route {
  std::string name;
  const RouteKind* kind = nullptr;
  /// The value of the key `protocol`.
  std::string_view protocol;
  KindSettings kind_settings;

  Endpoint listen;
  /// For a kind that has clients on both fabrics, and so no backends.
  std::optional<Endpoint> second_listen;
  std::vector<Backend> backends;
  /// A client that none of these is for has its backend's source.
  std::vector<SourceRule> source_rules;
  Balance balance = Balance::round_robin;
  /// The name of another route, or empty.
  std::string same_backend_as;
  Origin tie_origin;
  /// The route names another in `same_backend_as`, or is named. A client then has one backend.
  bool is_tied = false;
  /// The backends are one server, so a client that keeps state there may still fail over.
  bool clustered = false;
  /// The relay adds a route for each of NFSv3's side channels, with this one as its `parent`.
  bool nfs3 = false;
  /// The name of the route that this one was made for. Empty for a route that the user wrote.
  std::string parent;
  /// The address from which a server's calls are passed on to clients.
  std::optional<Endpoint> callbacks_from;
  std::uint32_t window = 64;
  Duration connect_timeout = std::chrono::seconds(15);
  /// If absent, the backend's leg inherits the client's.
  std::optional<std::uint8_t> type_of_service;
  std::optional<std::uint8_t> service_level;

  // For reliable connections.
  /// If absent, the delay follows the route's limits.
  std::optional<Duration> rnr_delay;
  Duration close_timeout = std::chrono::seconds(30);
  /// If absent, peers are not probed.
  std::optional<Duration> keepalive = std::chrono::seconds(10);
  /// If absent, the timeout follows the path.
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

  /// The path of a pcap file. Empty for no capture.
  std::string capture;
  std::uint64_t capture_size = std::uint64_t{64} << 20;

  [[nodiscard]] std::string_view protocol_name() const { return protocol; }
  [[nodiscard]] std::vector<Endpoint> listen_endpoints() const {
    return second_listen ? std::vector{listen, *second_listen} : std::vector{listen};
  }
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
  /// The host names by which HTTP may be called, beside those that it always takes.
  std::vector<std::string> http_names;
  std::optional<std::uint32_t> client_metrics;
  std::vector<Workers> workers;
  std::vector<Route> routes;

  bool operator==(const Config&) const = default;
};

}  // namespace ibrelay::config
