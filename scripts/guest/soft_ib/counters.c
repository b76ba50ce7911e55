// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// What a port shows in its sysfs folders `counters` and `hw_counters`, and to perfquery.
#include <rdma/ib_pma.h>

#include "adapter.h"

// The names are those of mlx5_ib's counters.c.
static const struct rdma_stat_desc hw_counter_names[HW_COUNTER_COUNT] = {
    [COUNTER_OUT_OF_BUFFER] = {"out_of_buffer"},
    [COUNTER_OUT_OF_SEQUENCE] = {"out_of_sequence"},
    [COUNTER_DUPLICATE_REQUEST] = {"duplicate_request"},
    [COUNTER_RNR_NAK_RETRY_ERR] = {"rnr_nak_retry_err"},
    [COUNTER_PACKET_SEQ_ERR] = {"packet_seq_err"},
    [COUNTER_IMPLIED_NAK_SEQ_ERR] = {"implied_nak_seq_err"},
    [COUNTER_LOCAL_ACK_TIMEOUT_ERR] = {"local_ack_timeout_err"},
};

static struct rdma_hw_stats* alloc_hw_port_stats(struct ib_device* device, u32 port) {
  return rdma_alloc_hw_stats_struct(hw_counter_names, HW_COUNTER_COUNT,
                                    RDMA_HW_STATS_DEFAULT_LIFESPAN);
}

static int get_hw_stats(struct ib_device* device, struct rdma_hw_stats* stats, u32 port,
                        int index) {
  const struct adapter* adapter = to_adapter(device);
  memcpy(stats->value, adapter->hw_counters, sizeof(adapter->hw_counters));
  return HW_COUNTER_COUNT;
}

const struct ib_device_ops counter_ops = {.alloc_hw_port_stats = alloc_hw_port_stats,
                                          .get_hw_stats = get_hw_stats};

static __be32 saturated(u64 count) { return cpu_to_be32(min_t(u64, count, U32_MAX)); }

// Data is counted in words of four bytes. The counters cannot be reset.
static u16 read_port_counters(const struct adapter* adapter, __be16 attribute, void* data) {
  const struct traffic_counter *sent = &adapter->sent, *received = &adapter->received;
  switch (attribute) {
    case IB_PMA_CLASS_PORT_INFO:
      *(struct ib_class_port_info*)data = (struct ib_class_port_info){
          .base_version = 1,
          .class_version = 1,
          .capability_mask = IB_PMA_CLASS_CAP_EXT_WIDTH_NOIETF,
      };
      return 0;
    case IB_PMA_PORT_COUNTERS:
      *(struct ib_pma_portcounters*)data = (struct ib_pma_portcounters){
          .port_select = 1,
          .link_downed_counter = adapter->link_downs,
          .port_xmit_data = saturated(sent->bytes / 4),
          .port_rcv_data = saturated(received->bytes / 4),
          .port_xmit_packets = saturated(sent->packets),
          .port_rcv_packets = saturated(received->packets),
      };
      return 0;
    case IB_PMA_PORT_COUNTERS_EXT:
      *(struct ib_pma_portcounters_ext*)data = (struct ib_pma_portcounters_ext){
          .port_select = 1,
          .port_xmit_data = cpu_to_be64(sent->bytes / 4),
          .port_rcv_data = cpu_to_be64(received->bytes / 4),
          .port_xmit_packets = cpu_to_be64(sent->packets),
          .port_rcv_packets = cpu_to_be64(received->packets),
      };
      return 0;
    default: return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  }
}

void counters_answer_mad(const struct adapter* adapter, struct ib_mad* mad) {
  struct ib_mad_hdr* header = &mad->mad_hdr;
  u16 status = IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  if (header->method == IB_MGMT_METHOD_GET) {
    status = read_port_counters(adapter, header->attr_id, ((struct ib_pma_mad*)mad)->data);
  }
  header->method = IB_MGMT_METHOD_GET_RESP;
  header->status = cpu_to_be16(status);
}
