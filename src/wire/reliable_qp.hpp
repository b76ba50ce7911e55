#pragma once

#include "ibrelay/verbs.hpp"
#include "rdma/reliability.hpp"

// Connecting the tunnel's QPs by hand. They all take the path of their host's link.
namespace ibrelay::wire {

struct Path {
  ibv_ah_attr address{};
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint16_t partition_index = 0;

  static Path of(const detail::Transitions& link) {
    return {link.ready_to_receive.attributes.ah_attr, link.ready_to_receive.attributes.path_mtu,
            link.init.attributes.pkey_index};
  }
  /// Puts the path in a program's class of service, unless that is the default.
  [[nodiscard]] Path in_class(std::uint8_t traffic_class, std::uint8_t service_level) const {
    Path path = *this;
    if (traffic_class != 0) path.address.grh.traffic_class = traffic_class;
    if (service_level != 0) path.address.sl = service_level;
    return path;
  }
};

/// The defaults wait for a slow peer without limit, and for a dead one for about 8 s.
struct Retries {
  std::uint8_t timeout = detail::default_ack_timeout;
  std::uint8_t count = 6;
  std::uint8_t rnr_count = 7;
};

inline QpTransition to_init(const Path& path, unsigned access) {
  return {{.qp_state = IBV_QPS_INIT,
           .qp_access_flags = access,
           .pkey_index = path.partition_index,
           .port_num = path.address.port_num},
          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS};
}

inline constexpr int required_to_receive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                                           IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
inline constexpr int required_to_send = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                        IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

inline QpTransition to_receive(const Path& path, std::uint32_t peer, std::uint32_t psn,
                               std::uint8_t reads_served, std::uint8_t rnr_timer) {
  return {{.qp_state = IBV_QPS_RTR,
           .path_mtu = path.mtu,
           .rq_psn = psn,
           .dest_qp_num = peer,
           .ah_attr = path.address,
           .max_dest_rd_atomic = reads_served,
           .min_rnr_timer = rnr_timer},
          required_to_receive};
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

/// Has a transition set the QP's access flags too.
inline QpTransition with_access(QpTransition transition, unsigned access) {
  transition.attributes.qp_access_flags = access;
  transition.mask |= IBV_QP_ACCESS_FLAGS;
  return transition;
}

/// Throws Error.
inline void apply(ibv_qp* qp, std::initializer_list<QpTransition> transitions) {
  for (QpTransition each : transitions) {
    if (const int code = ibv_modify_qp(qp, &each.attributes, each.mask)) {
      throw Error("ibv_modify_qp", code);
    }
  }
}

}  // namespace ibrelay::wire
