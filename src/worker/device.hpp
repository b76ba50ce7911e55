#pragma once

#include <optional>
#include <string>

#include "base/os/sysfs.hpp"
#include "ibrelay/verbs.hpp"
#include "rdma/queues/queues.hpp"
#include "worker/common/footprint.hpp"

namespace ibrelay::worker {

/// An open device. Everything made on it shares ownership, so it closes after the last of them.
struct Device {
  explicit Device(const std::string& device_name)
      : name(device_name),
        context(device_name),
        limits(context.query_device()),
        numa_node(os::numa_node_of_device(device_name)) {}

  /// iWARP has no immediate data, no RNR retry and no datagrams, and the relay needs all three.
  [[nodiscard]] bool is_iwarp() const {
    return context->device->transport_type == IBV_TRANSPORT_IWARP;
  }
  /// Broadcom's provider locks both of a QP's CQs, in an order that differs between polling and
  /// destroying. A QP there must have one CQ, or two threads can deadlock.
  [[nodiscard]] bool locks_both_cqs() const { return limits.vendor_id == 0x14e4; }
  [[nodiscard]] bool is_connectx() const { return limits.vendor_id == 0x02c9; }

  /// Makes a QP as the tasks need it. `attributes` give its context, CQs, type and domain.
  [[nodiscard]] QueuePair create_qp(queues::DataPath path, ibv_qp_init_attr_ex attributes,
                                    Depths depths) const;

  std::string name;
  Context context;
  ibv_device_attr limits;
  std::optional<unsigned> numa_node;
};

}  // namespace ibrelay::worker
