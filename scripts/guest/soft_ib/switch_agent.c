// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// A switch's subnet management agent. Each function answers one attribute, and returns a status.
#include "smp.h"
#include "switch.h"

static u16 answer_switch_info(struct subnet_switch* self, struct ib_smp* smp) {
  struct switch_info* info = (struct switch_info*)smp->data;
  if (smp->method == IB_MGMT_METHOD_SET) {
    // Writing a one clears the bit that reports a change.
    u8 changed = self->info.lifetime_and_state_change & ~info->lifetime_and_state_change &
                 SWITCH_PORT_STATE_CHANGED;
    self->info.lifetime_and_state_change =
        (info->lifetime_and_state_change & ~SWITCH_PORT_STATE_CHANGED) | changed;
    self->info.linear_top = info->linear_top;
  }
  *info = self->info;
  return 0;
}

static u16 answer_switch_port_info(struct subnet_switch* self, u8 arrival_port,
                                   struct ib_smp* smp) {
  struct ib_port_info* info = (struct ib_port_info*)smp->data;
  // The top bit says only that the asker knows of extended speeds.
  u32 number = be32_to_cpu(smp->attr_mod) & ~BIT(31);
  if (number > self->port_count) return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
  bool valid = smp->method == IB_MGMT_METHOD_GET || port_set_info(&self->ports[number], info);
  port_get_info(&self->ports[number], arrival_port, info);
  return valid ? 0 : IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
}

// A table is read and written in blocks, which the attribute modifier numbers.
static u16 answer_table_block(void* table, size_t size, struct ib_smp* smp) {
  size_t offset = (size_t)be32_to_cpu(smp->attr_mod) * IB_SMP_DATA_SIZE;
  if (offset >= size) return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
  if (smp->method == IB_MGMT_METHOD_SET) memcpy(table + offset, smp->data, IB_SMP_DATA_SIZE);
  memcpy(smp->data, table + offset, IB_SMP_DATA_SIZE);
  return 0;
}

static u16 answer_switch_attribute(struct subnet_switch* self, u8 arrival_port,
                                   struct ib_smp* smp) {
  switch (smp->attr_id) {
    case IB_SMP_ATTR_NODE_DESC: memcpy(smp->data, self->description, IB_SMP_DATA_SIZE); return 0;
    case IB_SMP_ATTR_NODE_INFO:
      *(struct ib_node_info*)smp->data =
          smp_node_info(RDMA_NODE_IB_SWITCH, self->guid, self->port_count, arrival_port);
      return 0;
    case IB_SMP_ATTR_SWITCH_INFO: return answer_switch_info(self, smp);
    case IB_SMP_ATTR_PORT_INFO: return answer_switch_port_info(self, arrival_port, smp);
    case IB_SMP_ATTR_PKEY_TABLE: return answer_table_block(self->pkeys, sizeof(self->pkeys), smp);
    case IB_SMP_ATTR_LINEAR_FORWARD_TABLE:
      return answer_table_block(self->unicast_table, sizeof(self->unicast_table), smp);
    case IB_SMP_ATTR_MCAST_FORWARD_TABLE:
      return answer_table_block(self->multicast_table, sizeof(self->multicast_table), smp);
    default: return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  }
}

void switch_answer_smp(struct subnet_switch* self, u8 arrival_port, struct ib_smp* smp) {
  if (smp->method == IB_MGMT_METHOD_GET) memset(smp->data, 0, sizeof(smp->data));
  smp_make_response(smp, answer_switch_attribute(self, arrival_port, smp));
}
