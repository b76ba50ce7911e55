#pragma once

#include "kinds/staged/task/transactions.hpp"
#include "worker/common/ring.hpp"
#include "worker/common/slots.hpp"
#include "worker/common/work_id.hpp"

namespace ibrelay::worker {

/// One piece of work for a send queue, which becomes one work request or several.
struct SendOp {
  /// A local reply is a message of the adapter's own, which goes back to the peer that sent last.
  enum class Kind : std::uint16_t { send, pull, probe, local_reply };

  [[nodiscard]] bool is_reply_of_one_region() const {
    return kind == Kind::send && transaction != nullptr && transaction->region_count == 1;
  }

  Kind kind;
  /// Once it is posted: how the completion of its last work request will name that request.
  std::uint16_t sequence;
  std::uint32_t length;
  /// The slot that holds the message: the other leg's for a send, and this leg's for a local reply.
  std::byte* slot;
  /// What to pull, or what to push before the send and retire after it.
  Transaction* transaction;
};

/// The receive slots and the queued send operations of one leg of a staged connection.
struct StagedLeg {
  /// Connections that start at different positions use different sets of the cache.
  StagedLeg(const Slots& its_slots, std::uint32_t most_send_ops, std::uint16_t first_position)
      : slots(its_slots), send_ops(most_send_ops, first_position), posted(first_position) {
    traffic.fewest_credits.set(slots.count);
  }

  static constexpr WorkKind receive_kind(Side side) {
    return side == Side::client ? WorkKind::receive : WorkKind::server_receive;
  }
  static constexpr WorkKind send_kind(Side side) {
    return side == Side::client ? WorkKind::send : WorkKind::server_send;
  }
  static constexpr Side side_of(WorkKind kind) {
    return kind == WorkKind::receive || kind == WorkKind::send ? Side::client : Side::server;
  }

  /// Queues a probe, unless other work will show as well whether the peer is alive.
  void probe_if_idle() {
    if (send_ops.empty()) send_ops.push({.kind = SendOp::Kind::probe, .slot = slots.base});
  }

  [[nodiscard]] std::uint32_t ops_to_post() const { return send_ops.end_position() - posted; }

  Slots slots;
  /// Those before position `posted` are on the send queue, and stay here until they complete.
  Ring<SendOp> send_ops;
  [[no_unique_address]] Traffic traffic;
  std::uint32_t posted;
};

}  // namespace ibrelay::worker
