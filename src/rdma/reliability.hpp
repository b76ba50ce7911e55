#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"

// How a reliable connection is set up, for the library and the relay alike.
namespace ibrelay::detail {

/// The ACK timeout is 4.096 us times two to this power: 1.07 s. With a shorter one, a single
/// default RNR delay of 655 ms would look like a lost acknowledgement.
inline constexpr std::uint8_t default_ack_timeout = 18;
/// Six retries wait seven ACK timeouts for a dead peer. Soft-RoCE would take 7 to mean no limit.
inline constexpr std::uint8_t default_retry_count = 6;
/// With this rnr_retry, a slow receiver is waited for without limit.
inline constexpr std::uint8_t unlimited_rnr_retries = 7;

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
  /// If absent, the depths in the transitions are used.
  std::optional<ReadDepths> depths;
  std::uint8_t retry_count = default_retry_count;
};

/// The transitions of an id that has received its peer's request or reply. A datagram id has only
/// `init`.
Transitions transitions_of(const CmId& id);
/// Moves a QP through INIT and RTR to RTS. The move to INIT is repeated for a QP that is already
/// there, because its access flags are known only once the peer's request or reply has arrived.
void make_ready(const QueuePair& qp, Transitions transitions, const QpSettings& settings);
/// The parameters of a connect or an accept. They point into `private_data`.
rdma_conn_param parameters_for(std::uint32_t qp_number, ReadDepths depths,
                               std::span<const std::byte> private_data);

}  // namespace ibrelay::detail
