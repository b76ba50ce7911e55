// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// A host channel adapter with one port. A ConnectX also shows each of its ports as a device.
#pragma once

#include <linux/xarray.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#include "port.h"

enum card {
  // Programs get rdma-core's hfi1 provider, which at ABI 1 makes every verb a system call.
  CARD_IB,
  // Programs get libmlx5, and their queues are rings in their own memory.
  CARD_CONNECTX,
};

// The limits are those of a ConnectX-6.
enum {
  MAX_QUEUE_DEPTH = 32768,
  MAX_CQ_DEPTH = 4194303,
  MAX_SGE = 30,
  MAX_INLINE = 828,
  MAX_RD_ATOMIC = 16,
  MAX_MESSAGE_SIZE = 1 << 30,
  MAX_FAST_REG_PAGES = 65536,
  MELLANOX_OUI = 0x02c9,
  CONNECTX_6_DEVICE_ID = 4123,
};

enum hw_counter {
  COUNTER_OUT_OF_BUFFER,
  COUNTER_OUT_OF_SEQUENCE,
  COUNTER_DUPLICATE_REQUEST,
  COUNTER_RNR_NAK_RETRY_ERR,
  COUNTER_PACKET_SEQ_ERR,
  COUNTER_IMPLIED_NAK_SEQ_ERR,
  COUNTER_LOCAL_ACK_TIMEOUT_ERR,
  HW_COUNTER_COUNT,
};

struct traffic_counter {
  u64 packets;
  u64 bytes;
};

// The next `count` management datagrams that the adapter sends with this class and attribute are
// dropped. An attribute of 0 matches any.
struct mad_filter {
  u8 class;
  u16 attribute;
  u32 count;
};

struct adapter {
  struct ib_device ib;
  enum card card;
  struct platform_device* parent;
  struct port port;
  __be16 pkeys[PKEY_TABLE_LENGTH];

  // Each table is indexed by the object's number, and has a cursor for the next one.
  struct xarray qps, srqs, mrs;
  u32 next_qpn, next_srqn, next_mr_index;
  struct list_head multicast_members;

  struct mad_filter mad_filter;
  struct traffic_counter sent, received;
  u8 link_downs;
  u64 hw_counters[HW_COUNTER_COUNT];
};

static inline struct adapter* to_adapter(struct ib_device* device) {
  return container_of(device, struct adapter, ib);
}

static inline union ib_gid adapter_gid(const struct adapter* adapter) {
  return (union ib_gid){.global = {adapter->port.info.gid_prefix, adapter->ib.node_guid}};
}

// A program's queues are rings on a ConnectX. The kernel's own never are.
static inline bool uses_rings(struct ib_device* device, const struct ib_udata* udata) {
  return udata && to_adapter(device)->card == CARD_CONNECTX;
}

// adapter.c
int adapter_add(const char* name, struct net_device* cable, enum card card);

// adapter_agent.c
extern const struct ib_device_ops agent_ops;
void adapter_port_changed(struct port* port, enum ib_port_state old_state);

// counters.c
extern const struct ib_device_ops counter_ops;
void counters_answer_mad(const struct adapter* adapter, struct ib_mad* mad);

// faults.c
extern const struct ib_device_ops fault_ops;
bool faults_drop_packet(struct adapter* adapter, const struct packet* packet);

// network.c. Both of the first two take over the packet.
void adapter_transmit(struct adapter* adapter, struct sk_buff* skb);
void adapter_receive(struct port* port, struct sk_buff* skb);
void adapter_address_packet(const struct adapter* adapter, struct packet* packet,
                            const struct rdma_ah_attr* path, u16 pkey_index);
bool adapter_pkey_matches(const struct adapter* adapter, u16 index, u16 pkey);
