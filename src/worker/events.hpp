#pragma once

#include <infiniband/verbs.h>

#include "worker/commands.hpp"

// What a worker sends to the control thread.
namespace ibrelay::worker {

/// A task has carried out Step::start or Step::release.
struct Done {
  Step step;
};

/// The client's first message came before rdma_cm reported its leg up, as in IBV_EVENT_COMM_EST.
struct CommEstablished {};

struct Fault {
  enum class Kind : std::uint8_t { receive, send, probe, post, protocol };

  Side side;
  Kind kind;
  /// An ibv_wc_status, or for a post, an errno value.
  int code = 0;
  /// For a protocol fault, a string literal that says what the peer did wrong.
  const char* detail = nullptr;

  /// Whether the QP had already failed, for a reason that the completion does not give.
  [[nodiscard]] bool is_flush() const { return kind != Kind::post && code == IBV_WC_WR_FLUSH_ERR; }
};

/// The task that receives from this side needs `least` more bytes, and has no use for over `most`.
struct LeaseRequest {
  Side from;
  std::uint64_t least;
  std::uint64_t most;
};

/// No work request names the leased memory any more, so it can be unmapped.
struct LeaseReturned {
  Side from;
};

/// An event that only one kind of task has, as a call to that kind's observer.
using Callback = std::function<void()>;

using Event = std::variant<Done, CommEstablished, Fault, LeaseRequest, LeaseReturned, Callback>;

struct Report {
  std::uint64_t connection;
  Event event;
};

/// SweepCq and DropCq come back unchanged once they have been carried out.
using Response = std::variant<Report, SweepCq, DropCq>;

}  // namespace ibrelay::worker
