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

namespace ibrelay::protocols {

/// The limits that a route gives its adapter. Those that a protocol does not use are zero.
struct Settings {
  std::uint64_t staging_size = 0;
  std::uint32_t max_io_queues = 0;
  std::uint32_t max_queue_depth = 0;
  std::uint32_t max_io_size = 0;
  /// Queues beyond max_io_queues, which a controller gets only if the relay has room to spare.
  std::uint32_t spare_io_queues = 0;

  bool operator==(const Settings&) const = default;
};

/// Which clients may use which subsystems, by the names in their Identity. An empty list allows
/// all.
struct Access {
  std::vector<std::string> hosts;
  std::vector<std::string> subsystems;

  bool operator==(const Access&) const = default;
};

/// The buffers and queues of one staged connection.
struct Shape {
  std::uint32_t request_slots = 0;
  std::uint32_t request_size = 0;
  std::uint32_t reply_slots = 0;
  std::uint32_t reply_size = 0;
  /// Tracked requests that may await replies at once.
  std::uint32_t max_requests = 0;
  /// The most that one request may name.
  std::uint32_t max_regions = 0;
  std::uint64_t staging_size = 0;
  /// A message beyond `max_requests` waits in its slot. Otherwise it closes the connection.
  bool excess_waits = false;
  /// How many later requests may reach the server before a tracked one. Absent for no limit.
  std::optional<std::uint32_t> max_overtakes;
  /// The adapter may answer a peer itself, from the slot of that peer's message.
  bool turns_back = false;
};

/// The most that one client's mount, controller or session needs. Admission reserves all of it.
struct Demand {
  Shape first;
  /// Connections that join the first one later, as I/O queues join an admin queue.
  std::uint32_t followers = 0;
  Shape follower;
  /// So many more may join if there is room. See Adapter::allow_spare_followers().
  std::uint32_t spare_followers = 0;
};

/// How clients reach one backend address through the relay.
struct Mapping {
  Address backend;
  /// A wildcard stands for the address that the client dialled.
  Address listen;
};

/// What an adapter may know of its surroundings. It copies what it keeps.
struct Surroundings {
  Settings settings;
  /// The relay's address as this client dialled it.
  Address dialled;
  /// Every backend of every route with this protocol, this connection's own route first.
  std::shared_ptr<const std::vector<Mapping>> mappings;
  Access access;
  /// What the route's backends offer between them, if a backend is chosen by subsystem.
  std::vector<std::string> subsystems;
};

/// An adapter's answer to a connect request.
struct Opening {
  /// Null to reject the client, with `fault` for the log and `rejection` as private data.
  std::unique_ptr<Adapter> adapter;
  const char* fault = nullptr;
  std::vector<std::byte> rejection;

  /// No larger than Demand's `first`, or its `follower` if this connection is one.
  Shape shape;
  /// This connection joins one that the client made earlier, on the same backend.
  bool follower = false;
  /// For a follower, the name of that group, if the client gave it.
  std::optional<std::uint32_t> group;
  /// If not empty, the relay accepts the client with this private data, and dials no backend until
  /// the adapter has identified the client.
  std::vector<std::byte> welcome;
};

/// How to find out whether a server is alive: connect, and perhaps ask one question.
struct Probe {
  /// The private data of the connect request.
  std::vector<std::byte> greeting;
  /// A server that rejects this greeting has still shown that it runs.
  bool may_be_rejected = false;
  std::vector<std::byte> question;
  /// What is wrong with the server's answer to the question, or null.
  const char* (*judge)(Bytes answer) = nullptr;
};

enum class Affinity : std::uint8_t {
  none,       ///< Any backend will do.
  preferred,  ///< A client stays on one backend, but a first connection may fail over.
  strict,     ///< A client stays on one backend, even while that is down.
};

/// A staged protocol. Each has a file or folder of its own, and is listed in registry.cpp.
struct Protocol {
  std::string_view name;
  std::uint16_t default_port = 0;
  Affinity affinity = Affinity::none;
  /// A route must then say which clients may connect.
  bool serves_storage = false;
  /// Its probe leaves no trace at the server.
  bool is_checked_by_default = false;
  /// A server gives rights to a client's address and port. A route must then name its source, and
  /// the relay dials from a port below 1024 if, and only if, the client did.
  bool servers_trust_addresses = false;
  /// Its adapter reports an Identity, enforces Access, and can choose a backend by subsystem.
  bool identifies_clients = false;
  Settings defaults;

  /// Why these settings cannot work, naming the key and what would be right; empty if they can.
  std::string (*check)(const Settings& settings) = nullptr;
  Demand (*demand)(const Settings& settings) = nullptr;
  /// May patch the client's private data, which goes to the backend.
  Opening (*open)(const Surroundings& surroundings, Bytes private_data) = nullptr;
  /// Whether a client's first connect request is plainly this protocol's. A `messages` route
  /// rejects such a client, so it must not match by chance. Null if private data does not tell.
  bool (*recognises)(std::span<const std::byte> private_data) = nullptr;
  /// Null if the protocol has no health check.
  Probe (*probe)() = nullptr;
  /// Private data with which the relay turns a client away for its own reasons.
  std::span<const std::byte> refusal;
};

std::span<const Protocol* const> all();
/// Null if no staged protocol has this name.
const Protocol* find(std::string_view name);

}  // namespace ibrelay::protocols
