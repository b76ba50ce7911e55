#pragma once

#include <algorithm>
#include <chrono>

#include "ibrelay/verbs.hpp"
#include "rdma/reliability.hpp"

// Connecting the tunnel's QPs by hand. They all take the path of their host's link.
namespace ibrelay::wire {

/// What a program has asked of its path, which the QPs that stand in for it follow.
struct ServiceClass {
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;
  std::uint32_t flow_label = 0;
};

struct Path {
  ibv_ah_attr address{};
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint16_t partition_index = 0;
  /// The code of the shortest ACK timeout that suits the path.
  std::uint8_t ack_timeout = detail::default_ack_timeout;

  static Path of(const detail::Transitions& link) {
    Path path{link.ready_to_receive.attributes.ah_attr, link.ready_to_receive.attributes.path_mtu,
              link.init.attributes.pkey_index};
    // A subnet manager knows how long a packet can live. On RoCE, the path's figure is a constant.
    constexpr std::uint8_t longest_timeout = 22;
    if (path.is_infiniband()) {
      path.ack_timeout =
          std::clamp(link.ready_to_send.attributes.timeout, path.ack_timeout, longest_timeout);
    }
    return path;
  }
  [[nodiscard]] bool is_infiniband() const { return address.dlid != 0; }
  /// Puts the path in a program's class of service, unless that is the default.
  [[nodiscard]] Path in_class(const ServiceClass& wanted) const {
    Path path = *this;
    if (wanted.traffic_class != 0) path.address.grh.traffic_class = wanted.traffic_class;
    if (wanted.service_level != 0) path.address.sl = wanted.service_level;
    // On RoCE the label chooses the UDP source port, and so one of the network's equal paths.
    if (!is_infiniband()) path.address.grh.flow_label = wanted.flow_label;
    return path;
  }
};

/// The defaults wait for a slow peer without limit, and for a dead one for about 8 s.
struct Retries {
  std::uint8_t timeout = detail::default_ack_timeout;
  std::uint8_t count = 6;
  std::uint8_t rnr_count = 7;

  /// How long a QP waits for a silent peer. A timeout of 0 is the longest of all.
  [[nodiscard]] std::chrono::nanoseconds duration() const {
    if (timeout == 0) return std::chrono::nanoseconds::max();
    return std::chrono::nanoseconds(std::int64_t{4096} << timeout) * (count + 1);
  }
};

/// A link waits 60 s, so that it outlasts any outage that the QPs which depend on it survive.
inline constexpr std::uint8_t link_ack_timeout = 21;

/// A companion waits as long as its program's QP would, and no less than its path needs.
inline Retries companion_retries(const Retries& of_program, std::uint8_t of_path) {
  const Retries least{.timeout = of_path};
  if (of_program.duration() <= least.duration()) return least;
  return {of_program.timeout, of_program.count};
}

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
