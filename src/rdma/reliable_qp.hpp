#pragma once

#include <chrono>

#include "ibrelay/verbs.hpp"
#include "rdma/reliability.hpp"

// The transitions that connect an RC QP by hand, without rdma_cm.
namespace ibrelay::detail {

/// Where a QP sends: its address vector, path MTU and P_Key index.
struct QpPath {
  ibv_ah_attr address{};
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint16_t partition_index = 0;
};

/// A QP's timeout, retry_cnt and rnr_retry. The defaults wait for a slow peer without limit, and
/// for a dead one for about 8 s.
struct Retries {
  std::uint8_t timeout = default_ack_timeout;
  std::uint8_t count = default_retry_count;
  std::uint8_t rnr_count = unlimited_rnr_retries;

  /// How long a QP waits for a silent peer. A timeout of 0 means for ever.
  [[nodiscard]] std::chrono::nanoseconds duration() const {
    if (timeout == 0) return std::chrono::nanoseconds::max();
    return std::chrono::nanoseconds(std::int64_t{4096} << timeout) * (count + 1);
  }
};

inline QpTransition to_init(const QpPath& path, unsigned access) {
  return {{.qp_state = IBV_QPS_INIT,
           .qp_access_flags = access,
           .pkey_index = path.partition_index,
           .port_num = path.address.port_num},
          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS};
}

// The attributes that ibv_modify_qp requires to move an RC QP to RTR, and to RTS.
inline constexpr int required_to_receive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                                           IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
inline constexpr int required_to_send = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                        IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

inline QpTransition to_receive(const QpPath& path, std::uint32_t peer, std::uint32_t psn,
                               std::uint8_t reads_served, std::uint8_t rnr_timer) {
  return {{.qp_state = IBV_QPS_RTR,
           .path_mtu = path.mtu,
           .rq_psn = psn,
           .dest_qp_num = peer,
           .ah_attr = path.address,
           .pkey_index = path.partition_index,
           .max_dest_rd_atomic = reads_served,
           .min_rnr_timer = rnr_timer},
          required_to_receive | IBV_QP_PKEY_INDEX};
}

inline QpTransition to_send(std::uint32_t psn, std::uint8_t reads_issued, Retries retries = {}) {
  return {{.qp_state = IBV_QPS_RTS,
           .sq_psn = psn,
           .max_rd_atomic = reads_issued,
           .timeout = retries.timeout,
           .retry_cnt = retries.count,
           .rnr_retry = retries.rnr_count},
          required_to_send};
}

/// Adds the QP's access flags to a transition.
inline QpTransition with_access(QpTransition transition, unsigned access) {
  transition.attributes.qp_access_flags = access;
  transition.mask |= IBV_QP_ACCESS_FLAGS;
  return transition;
}

/// Calls ibv_modify_qp for each transition in order. Throws Error.
inline void apply(ibv_qp* qp, std::initializer_list<QpTransition> transitions) {
  for (QpTransition each : transitions) {
    if (const int code = ibv_modify_qp(qp, &each.attributes, each.mask)) {
      throw Error("ibv_modify_qp", code);
    }
  }
}

}  // namespace ibrelay::detail
