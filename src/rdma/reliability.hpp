#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"

// How a reliable connection is set up, for the library and the relay alike.
namespace ibrelay::detail {

/// 4.096 us times two to this power: 1.07 s. Any shorter, and one default RNR pause of 655 ms looks
/// like a lost acknowledgement.
inline constexpr std::uint8_t default_ack_timeout = 18;
/// A dead peer is waited for seven ACK timeouts. Soft-RoCE would take 7 to mean no limit.
inline constexpr std::uint8_t default_retry_count = 6;

/// How many RDMA reads and atomics may be outstanding, from this end's point of view.
struct ReadDepths {
  std::uint8_t served = 0;
  std::uint8_t issued = 0;
};

struct Transitions {
  QpTransition init;
  QpTransition ready_to_receive;
  QpTransition ready_to_send;
};

struct QpSettings {
  std::uint8_t min_rnr_timer = 0;
  std::uint8_t ack_timeout = default_ack_timeout;
  /// Absent: those that the transitions hold.
  std::optional<ReadDepths> depths;
  std::uint8_t retry_count = default_retry_count;
};

/// The transitions of an id that has heard from its peer. A datagram id has only `init`.
Transitions transitions_of(const CmId& id);
/// Moves a QP through INIT and RTR to RTS. One that is in INIT already goes there again, because
/// its access flags are known only once the peer has spoken.
void make_ready(const QueuePair& qp, Transitions transitions, const QpSettings& settings);
/// The parameters of a connect or an accept. They point into `private_data`.
rdma_conn_param parameters_for(std::uint32_t qp_number, ReadDepths depths,
                               std::span<const std::byte> private_data);

}  // namespace ibrelay::detail
