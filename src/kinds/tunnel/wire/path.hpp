#pragma once

#include <algorithm>

#include "base/os/random.hpp"
#include "kinds/tunnel/wire/messages.hpp"
#include "rdma/reliable_qp.hpp"

// The paths and retries of the tunnel's QPs. Every QP between a host and a relay is connected by
// hand, along the path that rdma_cm resolved for their link.
namespace ibrelay::wire {

using detail::apply, detail::to_init, detail::to_receive, detail::to_send, detail::with_access;
using detail::Retries;

inline std::uint32_t random_psn() { return os::random_value<std::uint32_t>() & number_mask; }

/// The class of service that a program has set on its QP. The QPs that carry its traffic copy it.
struct ServiceClass {
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;
  std::uint32_t flow_label = 0;
};

/// The path of a link.
struct Path : detail::QpPath {
  /// The shortest ACK timeout that suits the path, encoded as for ibv_modify_qp.
  std::uint8_t ack_timeout = detail::default_ack_timeout;

  static Path of(const detail::Transitions& link) {
    const ibv_qp_attr& receiving = link.ready_to_receive.attributes;
    Path path{{receiving.ah_attr, receiving.path_mtu, link.init.attributes.pkey_index}};
    // On InfiniBand, rdma_cm derives the timeout from the subnet manager's packet lifetime. On RoCE
    // it uses a constant, which says nothing about the path.
    constexpr std::uint8_t longest_timeout = 22;
    if (path.is_infiniband()) {
      path.ack_timeout =
          std::clamp(link.ready_to_send.attributes.timeout, path.ack_timeout, longest_timeout);
    }
    return path;
  }
  [[nodiscard]] bool is_infiniband() const { return address.dlid != 0; }
  /// A copy in a program's class of service. A traffic class or SL of zero keeps the link's.
  [[nodiscard]] Path in_class(const ServiceClass& wanted) const {
    Path path = *this;
    if (wanted.traffic_class != 0) path.address.grh.traffic_class = wanted.traffic_class;
    if (wanted.service_level != 0) path.address.sl = wanted.service_level;
    // On RoCE the flow label chooses the UDP source port, and so one of the equal-cost paths.
    if (!is_infiniband()) path.address.grh.flow_label = wanted.flow_label;
    return path;
  }
};

/// With this ACK timeout a link's QP retries for 60 s, so that the link survives any outage that
/// the QPs which depend on it survive.
inline constexpr std::uint8_t link_ack_timeout = 21;
/// How long host and relay wait for a link that the relay has asked for. It asks every process at
/// once.
inline constexpr std::chrono::seconds replacement_timeout{15};

/// A companion retries for as long as its program's QP would, and no less than its path needs.
inline Retries companion_retries(const Retries& of_program, std::uint8_t of_path) {
  const Retries least{.timeout = of_path};
  if (of_program.duration() <= least.duration()) return least;
  return {of_program.timeout, of_program.count};
}

}  // namespace ibrelay::wire
