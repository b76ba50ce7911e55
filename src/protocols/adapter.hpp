#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

// What the data path asks of a protocol that passes memory keys in its messages. An adapter works
// on bytes and never calls verbs. The data path owns memory, ordering and request ids, and checks
// every length again. A `fault` is a string literal; it closes the connection and is logged.
namespace ibrelay::protocols {

using Bytes = std::span<std::byte>;

/// Memory named by a message.
struct Region {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t length = 0;
  /// The server reads it, so the relay pulls it first. Otherwise the relay pushes it afterwards.
  bool pull = false;
  /// For a request's first region: the client asks that the reply invalidate its key.
  bool invalidate = false;
};

/// Each region's staged copy starts at a multiple of this, so it takes its length rounded up.
inline constexpr std::uint32_t staging_alignment = 64;

/// What an adapter remembers of a request until its reply.
using Memo = std::array<std::uint64_t, 2>;

enum class Operation : std::uint8_t { other, read, write, flush };

/// How a request is counted in status and metrics.
struct Tally {
  Operation operation = Operation::other;
  bool failed = false;
  /// The user's data, without headers.
  std::uint32_t bytes = 0;
};

struct Request {
  enum class Action : std::uint8_t {
    track,    ///< Stage its regions, if any, forward it and expect a reply with this id.
    forward,  ///< Send it on at once; no reply belongs to it.
    fail,
  };
  Action action = Action::fail;
  /// Reserve together with the next request, and forward the two back to back.
  bool joins_next = false;
  /// Zero the staged copies of the regions to push, because the server may not fill them.
  bool clear_first = false;
  /// A keep-alive, or a wait for an event that may never come. A closing connection still forwards
  /// such a request, and does not wait for its reply.
  bool background = false;
  /// Call inspect() once its data has been pulled.
  bool inspect = false;
  std::uint32_t id = 0;
  std::uint32_t region_count = 0;
  Tally tally;
  Memo memo{};
  /// If not empty, the adapter's own bytes, which take the message's place in its slot.
  std::span<const std::byte> replacement;
  const char* fault = nullptr;
};

struct Reply {
  enum class Action : std::uint8_t {
    finish,     ///< It answers a tracked request.
    follow_up,  ///< The same, but call follow_up() first.
    forward,    ///< Send it on at once; it belongs to no request.
    fail,
  };
  Action action = Action::fail;
  /// The tracked request that this answers.
  std::uint32_t id = 0;
  /// As a request's.
  std::span<const std::byte> replacement;
  const char* fault = nullptr;
};

/// A request whose reply has come. The spans have one entry for each of its regions.
struct Pending {
  Memo memo{};
  /// As the client offered them.
  std::span<const Region> regions;
  /// The relay's copies, which the adapter may patch before they are pushed.
  std::span<const Bytes> staged;
  /// For the adapter to fill: how much of each to push. Zero on entry.
  std::span<std::uint32_t> push_lengths;
  /// As on_request() left it, for the adapter to complete.
  Tally& tally;
};

/// Who a client says that it is, and what it wants. The names are a peer's bytes.
struct Identity {
  std::string host;
  std::string subsystem;
  /// The client asks only what subsystems there are.
  bool discovers = false;
  std::uint32_t queue = 0;
  /// The id of the group that a follower belongs to.
  std::optional<std::uint32_t> group;
};

/// Rare reports from an adapter to the control thread. These calls may allocate.
class Notices {
 public:
  /// The id by which later connections will ask to join the group that this one leads.
  virtual void name_group(std::uint32_t id) = 0;
  /// No connection will join, so the memory reserved for them can go back.
  virtual void disband_group() = 0;
  /// Of the spare followers that were allowed, no more than these will join.
  virtual void keep_spare_followers(std::uint32_t count) = 0;
  /// `denial` is why the route's Access refuses this client, as a string literal, or null.
  virtual void identify(Identity identity, const char* denial) = 0;
  /// The server has dropped this other request, so its id and its staging can be used again.
  virtual void abandon(std::uint32_t id) = 0;
  virtual void warn(std::string text) = 0;
  /// Warns of what holds for every client. A route logs each text once, so it must not vary with
  /// what a peer sent.
  virtual void warn_once(std::string text) = 0;

 protected:
  ~Notices() = default;
};

/// Each connection has its own adapter. After on_accept, only that connection's worker calls it.
class Adapter {
 public:
  virtual ~Adapter() = default;

  /// Before on_accept: room is reserved for so many of Demand::spare_followers.
  virtual void allow_spare_followers(std::uint32_t /*count*/) {}
  /// May patch the backend's private data, which goes to the client. Returns a fault or null.
  virtual const char* on_accept(Bytes private_data) = 0;

  /// Reads a client's message, and lists what it names in `regions`, which has
  /// Shape::max_regions entries. It lists none of length zero.
  virtual Request on_request(Bytes message, std::span<Region> regions) = 0;
  /// Makes a tracked request name the staged copies instead. Not called if it has no region.
  virtual void rewrite(Bytes message, std::span<const Region> staged) = 0;

  /// Reads a server's message far enough to tell which request it answers.
  virtual Reply on_reply(Bytes message) = 0;
  /// Decides what to push, and patches the reply for the client. Returns a fault or null.
  virtual const char* finish(Bytes message, const Pending& pending, Notices& notices) = 0;

  // Each of these may overwrite its first argument with a message for the peer that sent it, and
  // returns that message's length, or zero for none. That needs Shape::turns_back, and a client may
  // be answered only once.

  /// Looks at a request and its staged data. The server never sees one that is answered here.
  virtual std::uint32_t inspect(Bytes /*message*/, std::span<const Bytes> /*staged*/,
                                Notices& /*notices*/) {
    return 0;
  }
  /// Answers an inspected request for which no server could be found. See Opening::welcome.
  virtual std::uint32_t decline(Bytes /*message*/) { return 0; }
  /// Asks the server for more, under the same id and into the same staging. `slot` starts with the
  /// reply, and has Shape::reply_size bytes.
  virtual std::uint32_t follow_up(Bytes /*slot*/, std::span<const Bytes> /*staged*/) { return 0; }
};

}  // namespace ibrelay::protocols
