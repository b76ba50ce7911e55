// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
#include "smp.h"

// The Notice attribute, with the details of traps 128 and 144.
struct notice {
  u8 generic_and_type;
  u8 reserved;
  __be16 producer_type;
  __be16 trap_number;
  __be16 issuer_lid;
  __be16 toggle_and_count;
  union {
    __be16 switch_lid;
    struct {
      __be16 reserved;
      __be16 lid;
      __be16 other_changes;
      __be32 capabilities;
    } __packed port;
  };
} __packed;

enum { NOTICE_GENERIC = 0x80, NOTICE_URGENT = 1, NOTICE_INFORMATIONAL = 4 };

void smp_make_response(struct ib_smp* smp, u16 status) {
  smp->method = IB_MGMT_METHOD_GET_RESP;
  smp->status = cpu_to_be16(status);
  if (smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE) smp->status |= IB_SMP_DIRECTION;
}

struct ib_node_info smp_node_info(u8 node_type, __be64 guid, u8 port_count, u8 arrival_port) {
  return (struct ib_node_info){.base_version = IB_MGMT_BASE_VERSION,
                               .class_version = 1,
                               .node_type = node_type,
                               .num_ports = port_count,
                               .sys_guid = guid,
                               .node_guid = guid,
                               .port_guid = guid,
                               .partition_cap = cpu_to_be16(PKEY_TABLE_LENGTH),
                               .local_port_num = arrival_port};
}

static struct notice make_notice(const struct port* port, u8 node_type, u16 number) {
  struct notice notice = {.producer_type = cpu_to_be16(node_type),
                          .trap_number = cpu_to_be16(number),
                          .issuer_lid = port->info.lid};
  if (number == TRAP_LINK_STATE_CHANGED) {
    notice.generic_and_type = NOTICE_GENERIC | NOTICE_URGENT;
    notice.switch_lid = port->info.lid;
  } else {
    notice.generic_and_type = NOTICE_GENERIC | NOTICE_INFORMATIONAL;
    notice.port.lid = port->info.lid;
    notice.port.capabilities = cpu_to_be32(port->capabilities);
  }
  return notice;
}

struct sk_buff* smp_make_trap(const struct port* port, u8 node_type, u16 number) {
  static u64 traps_made;
  struct sk_buff* skb = packet_alloc(PACKET_DATAGRAM, sizeof(struct ib_smp));
  struct packet* packet = packet_of(skb);
  packet->slid = port_lid(port);
  packet->dlid = port_sm_lid(port);

  struct ib_smp* smp = (struct ib_smp*)packet->payload;
  *smp = (struct ib_smp){.base_version = IB_MGMT_BASE_VERSION,
                         .mgmt_class = IB_MGMT_CLASS_SUBN_LID_ROUTED,
                         .class_version = 1,
                         .method = IB_MGMT_METHOD_TRAP,
                         .tid = cpu_to_be64(++traps_made),
                         .attr_id = IB_SMP_ATTR_NOTICE};
  *(struct notice*)smp->data = make_notice(port, node_type, number);
  return skb;
}
