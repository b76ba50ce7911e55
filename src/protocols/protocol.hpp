#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ibrelay/address.hpp"
#include "protocols/adapter.hpp"

// How a staged protocol describes itself to the relay: its limits, the buffers that it needs, and
// how to make the adapter for a new connection. adapter.hpp explains staging and adapters.
namespace ibrelay::protocols {

/// The limits in a route's configuration. Those that a protocol does not use are zero.
struct Settings {
  std::uint64_t staging_size = 0;
  std::uint32_t max_io_queues = 0;
  std::uint32_t max_queue_depth = 0;
  std::uint32_t max_io_size = 0;
  /// How many queues beyond max_io_queues a controller may get if the relay has memory to spare.
  std::uint32_t spare_io_queues = 0;

  bool operator==(const Settings&) const = default;
};

/// The hosts and subsystems that a route allows, by their names in Identity. An empty list allows
/// all.
struct Access {
  std::vector<std::string> hosts;
  std::vector<std::string> subsystems;

  bool operator==(const Access&) const = default;
};

/// The highest Shape::max_regions.
inline constexpr std::uint32_t most_regions = 64;

/// The sizes of one connection's buffers and queues. A slot is a receive buffer for one message.
/// Request slots receive from the client, and reply slots from the server.
struct Shape {
  std::uint32_t request_slots = 0;
  std::uint32_t request_size = 0;
  std::uint32_t reply_slots = 0;
  std::uint32_t reply_size = 0;
  /// How many tracked requests may be outstanding at once.
  std::uint32_t max_requests = 0;
  /// How many regions one request may name.
  std::uint32_t max_regions = 0;
  std::uint64_t staging_size = 0;
  /// If true, a request beyond `max_requests` waits in its slot. If false, it closes the
  /// connection.
  bool queues_excess = false;
  /// A request waits while its data is staged, and later ones can overtake it. This is how many may
  /// do so: zero keeps the order, and no value means no limit.
  std::optional<std::uint32_t> max_overtakes;
  /// The adapter sends local replies. See Adapter::inspect() and the methods after it.
  bool sends_local_replies = false;
};

/// The most that one client's mount, controller or session can need. The relay reserves all of it
/// when it admits the client's first connection, so that the later ones are sure to fit. Those
/// later connections are called followers, and together with the first they form a group.
struct Demand {
  Shape first;
  /// How many followers may join, as NVMe's I/O queues join an admin queue.
  std::uint32_t followers = 0;
  Shape follower;
  /// How many more followers may join if memory allows. See Adapter::allow_spare_followers().
  std::uint32_t spare_followers = 0;
};

/// A backend's address, and the listen address at which clients reach it through the relay.
struct Mapping {
  Address backend;
  /// If this is a wildcard, clients use the address that they have already dialled.
  Address listen;
};

/// Mappings that can be looked up by backend. Those of one backend keep their order.
class MappingTable {
 public:
  explicit MappingTable(std::vector<Mapping> mappings);

  /// The mappings whose backend has this host and port, in any IPv6 zone.
  [[nodiscard]] std::span<const Mapping> find(const Address& backend) const;
  /// Each backend's address, once.
  [[nodiscard]] std::vector<Address> backends() const;

 private:
  std::vector<Mapping> sorted_;
};

/// What the relay tells a new adapter about its route and its client. It is valid only during
/// Protocol::open(), so the adapter must copy what it needs.
struct AdapterContext {
  Settings settings;
  /// The relay's address that this client dialled.
  Address dialled;
  /// The backends of all routes with this protocol, which their connections share. They are for
  /// rewriting the addresses that a server lists in discovery.
  std::shared_ptr<const MappingTable> mappings;
  Access access;
  /// All the subsystems that the route's backends list. It is empty unless the route chooses a
  /// backend by subsystem.
  std::vector<std::string> subsystems;
  /// Those of `mappings` that belong to this connection's route, which are preferred to the others.
  std::vector<Mapping> own_mappings;
};

/// The result of Protocol::open(), which accepts or rejects a connect request.
struct OpenResult {
  /// If this is null, the relay rejects the client. It logs `fault`, and sends `rejection` as the
  /// private data.
  std::unique_ptr<Adapter> adapter;
  const char* fault = nullptr;
  std::vector<std::byte> rejection;

  /// The sizes for this connection. They must not exceed Demand::first, or Demand::follower if the
  /// connection is a follower.
  Shape shape;
  /// The connection joins a group that the client started earlier, and goes to the same backend.
  bool follower = false;
  /// For a follower, the id of that group, if the client gave one.
  std::optional<std::uint32_t> group;
  /// If this is not empty, the relay accepts the client early, with this private data. It dials a
  /// backend only when the adapter has identified the client.
  std::vector<std::byte> early_accept_data;
};

/// A health check. The relay connects to the server, and may then send one request.
struct Probe {
  /// The private data of the connect request.
  std::vector<std::byte> private_data;
  /// A rejection of the connect request counts as healthy, because it shows that the server runs.
  bool may_be_rejected = false;
  /// The message to send once connected. If it is empty, connecting is the whole check.
  std::vector<std::byte> request_message;
  /// Returns what is wrong with the server's reply, or null if the server is healthy.
  const char* (*check_reply)(Bytes answer) = nullptr;
};

/// Whether all of a client's connections must go to the same backend.
enum class Affinity : std::uint8_t {
  none,       ///< Each connection may go to any backend.
  preferred,  ///< A client stays on one backend, but its first connection may fail over.
  strict,     ///< A client stays on one backend, even while that backend is down.
};

/// A staged protocol. Each has a file or folder of its own, and is listed in registry.cpp.
struct Protocol {
  std::string_view name;
  std::uint16_t default_port = 0;
  Affinity affinity = Affinity::none;
  /// The protocol gives access to storage, so a route must say which clients may connect.
  bool serves_storage = false;
  /// Routes run health checks by default. Set this only if the probe leaves no trace at the server.
  bool is_checked_by_default = false;
  /// Servers authorise a client by its address and port. A route must then set its source address,
  /// and the relay dials from a port below 1024 if, and only if, the client did.
  bool servers_trust_addresses = false;
  /// The adapter reports an Identity and enforces Access, so a route can choose backends by
  /// subsystem.
  bool identifies_clients = false;
  Settings defaults;

  /// Returns an empty string if the settings are valid, and otherwise an error that names the key
  /// and its valid values.
  std::string (*check)(const Settings& settings) = nullptr;
  Demand (*demand)(const Settings& settings) = nullptr;
  /// Makes the adapter for a connect request, or rejects the request. It may edit the client's
  /// private data, which then goes to the server.
  OpenResult (*open)(const AdapterContext& context, Bytes private_data) = nullptr;
  /// Returns whether the private data of a client's first connect request belongs to this protocol.
  /// A `messages` route rejects such a client, so other data must not match by chance. Leave it
  /// null if the private data does not identify the protocol.
  bool (*recognises)(std::span<const std::byte> private_data) = nullptr;
  /// Null if the protocol has no health check.
  Probe (*probe)() = nullptr;
  /// The private data of a reject that the relay sends for its own reasons, such as lack of memory.
  std::span<const std::byte> reject_data;
};

std::span<const Protocol* const> all();
/// Null if no staged protocol has this name.
const Protocol* find(std::string_view name);

}  // namespace ibrelay::protocols
