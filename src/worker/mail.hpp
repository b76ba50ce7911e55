#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "protocols/adapter.hpp"
#include "worker/common/side.hpp"

// All that passes between the control thread and a worker.
namespace ibrelay::worker {

class Account;
class Task;
struct Cq;

/// The steps of a task's life, in order. Those marked * are answered with Done.
enum class Step : std::uint8_t {
  start,       ///< * Post receives, and hold what arrives.
  hear,        ///< Only the client's leg is up: take its requests, and hold them for a server.
  decline,     ///< No server will come: tell the client that was heard.
  open,        ///< Both legs are up: forward.
  probe,       ///< Find out whether the peers are alive.
  lend,        ///< The memory that the lane from that side asked for is ready.
  recall,      ///< Return that memory as soon as it can be spared.
  keep,        ///< Go on with the memory in hand: a recall or a wish has lapsed.
  wind_down,   ///< Take no new work, and finish what was taken.
  leg_ending,  ///< * Post nothing more on that leg.
  leg_ended,   ///< * That leg's QP is in error. Answered once its messages are delivered.
  release,     ///< * Count the last completions and forget the task.
};

struct Order {
  Task* task;
  Step step;
  /// For a step that concerns one leg.
  Side side;
};
/// Makes a task pay this account's tolls, or none if it is null, until it begins to close.
struct Pace {
  Task* task;
  std::shared_ptr<Account> account;
};
struct AddCq {
  const Cq* cq;
};
/// Poll past the destruction of some QPs, so that their entries can be promised again.
struct SweepCq {
  const Cq* cq;
  std::uint32_t entries;
};
struct DropCq {
  const Cq* cq;
};
struct StopSpinning {};

using Command = std::variant<Order, Pace, AddCq, SweepCq, DropCq, StopSpinning>;

struct Done {
  Step step;
};
/// The client's first message came before the connection manager reported its leg up.
struct CommEstablished {};
/// After Step::wind_down: the client has acknowledged the reply to every request that was taken.
struct RequestsFinished {};
struct Fault {
  enum class Kind : std::uint8_t { receive, send, probe, post, protocol };
  Side side;
  Kind kind;
  /// An ibv_wc_status, or errno for a post.
  int code = 0;
  /// For a protocol fault: a string literal.
  const char* detail = nullptr;

  /// Whether the QP had already failed, for a reason that the completion does not give.
  [[nodiscard]] bool is_flush() const { return kind != Kind::post && code == IBV_WC_WR_FLUSH_ERR; }
};
struct GroupNamed {
  std::uint32_t id;
};
struct GroupDisbanded {};
struct SpareFollowersKept {
  std::uint32_t count;
};
struct Identified {
  protocols::Identity identity;
  /// Why the client was refused, as a string literal. Null if it was not.
  const char* denial;
};
struct Warning {
  std::string text;
  /// The route logs this text only once.
  bool once = false;
};

/// Where a flow's replies must go.
struct FirstSender {
  ibv_wc completion;
  ibv_grh grh{};
};
struct Captured {
  ibv_wc completion;
  /// The GRH, then the payload.
  std::vector<std::byte> bytes;
};

/// A tunnel lane has a message of this length that must go whole, and its staging is too small.
struct WantsLoan {
  Side from;
  std::uint32_t length;
};
struct LoanReturned {
  Side from;
};
/// A request waits for staging. It can use no loan below `least` bytes, and none needs over `most`.
struct WantsStaging {
  std::uint64_t least;
  std::uint64_t most;
};
/// A lane keeps running out of slots. Its whole window takes this many bytes.
struct WantsWindow {
  Side from;
  std::uint64_t bytes;
};
/// Nothing posted names the memory that one of those two asked for, and nothing will.
struct MemoryReturned {
  Side from;
};
/// A tunnel lane has wound down; or its next request has failed, and all before it are finished.
struct LaneStopped {
  Side from;
  ibv_wc_status status;
  /// The status came from the peer's fabric, and not from a check of the request.
  bool at_far_end;
};

using Event =
    std::variant<Done, CommEstablished, RequestsFinished, Fault, GroupNamed, GroupDisbanded,
                 Identified, Warning, FirstSender, Captured, WantsLoan, LoanReturned, LaneStopped,
                 WantsStaging, WantsWindow, MemoryReturned, SpareFollowersKept>;

struct Report {
  std::uint64_t connection;
  Event event;
};

/// A CQ command comes back unchanged once it has been carried out.
using Response = std::variant<Report, SweepCq, DropCq>;

}  // namespace ibrelay::worker
