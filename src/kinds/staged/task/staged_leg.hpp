#pragma once

#include "kinds/staged/task/transactions.hpp"
#include "worker/common/ring.hpp"
#include "worker/common/slots.hpp"
#include "worker/common/work_id.hpp"

namespace ibrelay::worker {

/// One piece of work for a send queue, which becomes one work request or several.
struct SendOp {
  /// A local reply is a message of the adapter's own, which goes back to the peer that sent last.
  enum class Kind : std::uint8_t { send, pull, probe, local_reply };

  Kind kind;
  /// The slot that holds the message: the other leg's for a send, and this leg's for a local reply.
  std::uint16_t slot;
  std::uint32_t length;
  /// What to pull, or what to push before the send and retire after it.
  Transaction* transaction;
};

/// The receive slots and the queued send operations of one leg of a staged connection.
struct StagedLeg {
  StagedLeg(const Slots& its_slots, std::uint32_t most_send_ops)
      : slots(its_slots), free_slots(slots.count), send_ops(most_send_ops) {
    traffic.fewest_credits.set(slots.count);
    for (std::uint32_t slot = 0; slot < slots.count; ++slot) {
      free_slots.push(static_cast<std::uint16_t>(slot));
    }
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
    if (send_ops.empty()) send_ops.push({.kind = SendOp::Kind::probe});
  }

  /// The message in this slot has been acknowledged, so the slot can be reposted.
  void confirm(std::uint16_t slot) {
    traffic.confirmed.add(1);
    free_slots.push(slot);
  }

  Slots slots;
  Ring<std::uint16_t> free_slots;
  /// Those before position `posted` are on the send queue, and stay here until they complete.
  Ring<SendOp> send_ops;
  std::uint32_t posted = 0;
  /// The peer is connected, and may be sent to.
  bool is_open = false;
  Traffic traffic;
};

}  // namespace ibrelay::worker
