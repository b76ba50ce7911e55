#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

// An adapter is the part of the relay that understands one protocol whose messages contain memory
// keys. A client's key is useless to a server on the other fabric, so the relay stages the data: it
// keeps a copy in its own memory, and gives the server the key of that copy.
//
// A request goes through these steps:
//   1. on_request() lists the regions of the client's memory that the request names.
//   2. The relay allocates a staged copy of each, and rewrite() puts their keys in the message.
//   3. The relay pulls the regions that the server will read, with RDMA READ, and forwards the
//      request. The server reads and writes the staged copies.
//   4. on_reply() says which request a reply answers, and finish() says how much the server wrote.
//   5. The relay pushes that much to the client, with RDMA WRITE, and forwards the reply.
//
// An adapter only reads and edits bytes, and never calls verbs. The relay manages the memory, the
// order of requests and the table of their ids, and checks every length again.
//
// An adapter reports an invalid message by returning a fault, which must be a string literal. The
// relay logs the fault and closes the connection. rping.cpp is the shortest complete adapter.
namespace ibrelay::protocols {

using Bytes = std::span<std::byte>;

/// A buffer that a message names by its address and rkey.
struct Region {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t length = 0;
  /// True if the server reads the region, so that the relay pulls it before forwarding the request.
  /// False if the server writes it, so that the relay pushes it before forwarding the reply.
  bool pull = false;
  /// The client asks for the reply to invalidate this key. Only a request's first region may ask.
  bool invalidate = false;
};

/// Each staged copy starts at a multiple of this, so a region uses its length rounded up to it.
inline constexpr std::uint32_t staging_alignment = 64;

/// State that the relay keeps for the adapter from on_request() to finish(). The relay never reads
/// it. Use std::bit_cast to store a struct here.
using RequestContext = std::array<std::uint64_t, 2>;

enum class Operation : std::uint8_t { other, read, write, flush };

/// How a request is counted in status and metrics.
struct IoStats {
  Operation operation = Operation::other;
  bool failed = false;
  /// The length of the user's data, without headers.
  std::uint32_t bytes = 0;
};

/// What on_request() tells the relay about a message from the client.
struct Request {
  enum class Action : std::uint8_t {
    track,    ///< Stage the regions, if any, forward the request and expect a reply with its id.
    forward,  ///< Forward the message at once, and expect no reply.
    fail,     ///< Close the connection, and log `fault`.
  };
  Action action = Action::fail;
  /// The relay stages this request together with the next one, and forwards the two back to back,
  /// as NVMe's fused commands require.
  bool fused_with_next = false;
  /// The relay zeroes the staged copies that it will push. Set this if the server may leave part of
  /// one unwritten, because the client would otherwise receive an earlier request's data.
  bool zero_fill = false;
  /// The request is a keep-alive, or waits for an event that may never come. A closing connection
  /// still forwards such a request, and does not wait for its reply.
  bool background = false;
  /// The relay calls inspect() after pulling the request's data, and before forwarding it.
  bool inspect = false;
  /// The id that the reply will carry, such as an XID or a command id.
  std::uint32_t id = 0;
  /// How many regions on_request() has listed.
  std::uint32_t region_count = 0;
  IoStats io_stats;
  RequestContext request_context{};
  /// If this is not empty, the relay copies it over the message in its receive buffer (its slot).
  /// Use it for an edit that changes the message's length.
  std::span<const std::byte> replacement;
  const char* fault = nullptr;
};

/// What on_reply() tells the relay about a message from the server.
struct Reply {
  enum class Action : std::uint8_t {
    finish,  ///< The message answers a tracked request, so call finish().
    /// The same, but the request succeeded, and the server filled every region that it was to
    /// write. The relay pushes all of those, and does not call finish().
    push_all,
    follow_up,  ///< Call follow_up() first, and finish() only if that sends nothing.
    forward,    ///< Forward the message at once, because it answers no tracked request.
    fail,       ///< Close the connection, and log `fault`.
  };
  Action action = Action::fail;
  /// The id of the tracked request that the message answers.
  std::uint32_t id = 0;
  /// This works like Request::replacement.
  std::span<const std::byte> replacement;
  const char* fault = nullptr;
};

/// The request that finish() completes. Each span has one entry for each of the request's regions.
struct Pending {
  RequestContext request_context{};
  /// The regions with the client's own addresses and keys.
  std::span<const Region> regions;
  /// The staged copies, which the adapter may edit before they are pushed.
  std::span<const Bytes> staged;
  /// The adapter sets how many bytes of each staged copy to push. All are zero on entry.
  std::span<std::uint32_t> push_lengths;
  /// The counts that on_request() returned. The adapter adds the outcome.
  IoStats& io_stats;
};

/// Who a client says it is, and which subsystem it asks for. The names come from the client
/// unchecked, so they may hold any bytes.
struct Identity {
  std::string host;
  std::string subsystem;
  /// The client only asks for the list of subsystems.
  bool is_discovery = false;
  std::uint32_t queue = 0;
  /// For a follower, the id of its group. protocol.hpp explains groups and followers.
  std::optional<std::uint32_t> group;
};

/// Events that an adapter reports to the control thread. These calls may allocate, so they are not
/// for every message.
class AdapterEvents {
 public:
  /// Sets the id that followers will give to join this connection's group, such as an NVMe
  /// controller id.
  virtual void set_group_id(std::uint32_t id) = 0;
  /// Reports that no follower will join, so that the memory reserved for followers can be released.
  virtual void release_followers() = 0;
  /// Reports that at most `count` of the allowed spare followers will join.
  virtual void limit_spare_followers(std::uint32_t count) = 0;
  /// Reports who the client is. `denial` is null, or a string literal that says why the route's
  /// Access refuses the client.
  virtual void identify(Identity identity, const char* denial) = 0;
  /// Reports that the server will never answer the request with this id, so that the id and the
  /// staged copies can be reused. It must not be the request that is being finished.
  virtual void abandon(std::uint32_t id) = 0;
  virtual void warn(std::string text) = 0;
  /// Logs a warning that applies to all of a route's clients. A route logs each distinct text once,
  /// so the text must not contain anything that a peer sent.
  virtual void warn_once(std::string text) = 0;

 protected:
  ~AdapterEvents() = default;
};

/// Each connection has its own adapter. After on_accept(), only that connection's worker thread
/// calls it, so it needs no locks.
class Adapter {
 public:
  virtual ~Adapter() = default;

  /// Tells the adapter, before on_accept(), how many of Demand::spare_followers the relay has
  /// reserved memory for.
  virtual void allow_spare_followers(std::uint32_t /*count*/) {}
  /// Checks the private data of the server's accept, and may edit it before it goes to the client.
  /// Returns a fault or null.
  virtual const char* on_accept(Bytes private_data) = 0;

  /// Parses a message from the client, and writes the regions that it names to `regions`, which has
  /// Shape::max_regions entries. Regions of length zero must be left out.
  virtual Request on_request(Bytes message, std::span<Region> regions) = 0;
  /// Replaces the addresses and keys in a tracked request with those of the staged copies, which
  /// are in the order of on_request()'s regions. It is not called for a request without regions.
  virtual void rewrite(Bytes message, std::span<const Region> staged) = 0;

  /// Parses a message from the server far enough to tell which request it answers.
  virtual Reply on_reply(Bytes message) = 0;
  /// Sets how much of each region to push, and edits the reply for the client. Returns a fault or
  /// null.
  virtual const char* finish(Bytes message, const Pending& pending, AdapterEvents& events) = 0;

  // The remaining methods send local replies, which the relay makes itself instead of forwarding.
  // Each may overwrite its first argument with a message for the peer that sent it, and returns
  // that message's length, or zero to send nothing. The protocol must set
  // Shape::sends_local_replies. A connection can send its client only one local reply.

  /// Examines a request that set Request::inspect, with its staged data. If this replies, the
  /// request is not forwarded.
  virtual std::uint32_t inspect(Bytes /*message*/, std::span<const Bytes> /*staged*/,
                                AdapterEvents& /*notices*/) {
    return 0;
  }
  /// Replies to an inspected request when the relay accepted the client early and then found no
  /// server for it.
  virtual std::uint32_t decline(Bytes /*message*/) { return 0; }
  /// Sends the server a further request, with the same id and staged copies, instead of forwarding
  /// its reply. `slot` starts with that reply, and has Shape::reply_size bytes.
  virtual std::uint32_t follow_up(Bytes /*slot*/, std::span<const Bytes> /*staged*/) { return 0; }
};

}  // namespace ibrelay::protocols
