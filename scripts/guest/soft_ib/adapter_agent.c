// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// An adapter's subnet management agent, and the events that follow from what it is told.
#include "adapter.h"
#include "smp.h"

static void raise_port_event(struct adapter* adapter, enum ib_event_type type) {
  // An adapter that is being removed has nobody left to tell.
  if (!ib_device_try_get(&adapter->ib)) return;
  ib_dispatch_event(
      &(struct ib_event){.device = &adapter->ib, .element.port_num = 1, .event = type});
  ib_device_put(&adapter->ib);
}

// Like handle_port_change in mlx5_ib's main.c, this reports both DOWN and INIT as a port error.
void adapter_port_changed(struct port* port, enum ib_port_state old_state) {
  struct adapter* adapter = container_of(port, struct adapter, port);
  if (port->state == IB_PORT_DOWN && adapter->link_downs < U8_MAX) adapter->link_downs++;
  if (port->state == IB_PORT_ARMED) return;
  raise_port_event(adapter,
                   port->state == IB_PORT_ACTIVE ? IB_EVENT_PORT_ACTIVE : IB_EVENT_PORT_ERR);
}

static bool set_adapter_port_info(struct adapter* adapter, const struct ib_port_info* info) {
  struct ib_port_info old = adapter->port.info;
  bool valid = port_set_info(&adapter->port, info);
  if (info->lid != old.lid) raise_port_event(adapter, IB_EVENT_LID_CHANGE);
  if (info->sm_lid != old.sm_lid) raise_port_event(adapter, IB_EVENT_SM_CHANGE);
  if (info->gid_prefix != old.gid_prefix) raise_port_event(adapter, IB_EVENT_GID_CHANGE);
  if (info->clientrereg_resv_subnetto & PORT_INFO_CLIENT_REREGISTER) {
    raise_port_event(adapter, IB_EVENT_CLIENT_REREGISTER);
  }
  return valid;
}

static u16 answer_adapter_port_info(struct adapter* adapter, struct ib_smp* smp) {
  struct ib_port_info* info = (struct ib_port_info*)smp->data;
  bool valid = smp->method == IB_MGMT_METHOD_GET || set_adapter_port_info(adapter, info);
  port_get_info(&adapter->port, 1, info);
  return valid ? 0 : IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
}

static u16 answer_pkey_table(struct adapter* adapter, struct ib_smp* smp) {
  static_assert(sizeof(adapter->pkeys) == IB_SMP_DATA_SIZE);
  if (be32_to_cpu(smp->attr_mod) & 0xffff) return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
  if (smp->method == IB_MGMT_METHOD_SET && memcmp(adapter->pkeys, smp->data, IB_SMP_DATA_SIZE)) {
    memcpy(adapter->pkeys, smp->data, IB_SMP_DATA_SIZE);
    raise_port_event(adapter, IB_EVENT_PKEY_CHANGE);
  }
  memcpy(smp->data, adapter->pkeys, IB_SMP_DATA_SIZE);
  return 0;
}

static u16 answer_adapter_attribute(struct adapter* adapter, struct ib_smp* smp) {
  switch (smp->attr_id) {
    case IB_SMP_ATTR_NODE_DESC:
      memcpy(smp->data, adapter->ib.node_desc, IB_SMP_DATA_SIZE);
      return 0;
    case IB_SMP_ATTR_NODE_INFO:
      *(struct ib_node_info*)smp->data =
          smp_node_info(RDMA_NODE_IB_CA, adapter->ib.node_guid, 1, 1);
      return 0;
    case IB_SMP_ATTR_GUID_INFO:
      memset(smp->data, 0, IB_SMP_DATA_SIZE);
      memcpy(smp->data, &adapter->ib.node_guid, sizeof(__be64));
      return 0;
    case IB_SMP_ATTR_PORT_INFO: return answer_adapter_port_info(adapter, smp);
    case IB_SMP_ATTR_PKEY_TABLE: return answer_pkey_table(adapter, smp);
    default: return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  }
}

// Linux offers the driver each management datagram first. One that gets no reply here goes on to
// the kernel's other agents, or to a subnet manager, which answers SMInfo itself.
static int process_mad(struct ib_device* device, int flags, u32 port, const struct ib_wc* wc,
                       const struct ib_grh* grh, const struct ib_mad* request,
                       struct ib_mad* response, size_t* size, u16* pkey_index) {
  const struct ib_mad_hdr* header = &request->mad_hdr;
  bool is_smp = header->mgmt_class == IB_MGMT_CLASS_SUBN_LID_ROUTED ||
                header->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
  bool is_ours = is_smp ? header->attr_id != IB_SMP_ATTR_SM_INFO
                        : header->mgmt_class == IB_MGMT_CLASS_PERF_MGMT;
  if (!is_ours || !mad_is_get_or_set(header->method)) return IB_MAD_RESULT_SUCCESS;

  *response = *request;
  engine_lock();
  if (is_smp) {
    struct ib_smp* smp = (struct ib_smp*)response;
    if (smp->method == IB_MGMT_METHOD_GET) memset(smp->data, 0, sizeof(smp->data));
    smp_make_response(smp, answer_adapter_attribute(to_adapter(device), smp));
  } else {
    counters_answer_mad(to_adapter(device), response);
  }
  engine_unlock();
  return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}

// The trap is how a master subnet manager learns that another one has started or ended.
static int modify_port(struct ib_device* device, u32 number, int mask,
                       struct ib_port_modify* change) {
  struct adapter* adapter = to_adapter(device);
  struct port* port = &adapter->port;
  engine_lock();
  u32 old = port->capabilities;
  port->capabilities = (old | change->set_port_cap_mask) & ~change->clr_port_cap_mask;
  if (port->capabilities != old && port_sm_lid(port) != 0) {
    adapter_transmit(adapter, smp_make_trap(port, RDMA_NODE_IB_CA, TRAP_CAPABILITIES_CHANGED));
  }
  engine_unlock();
  return 0;
}

const struct ib_device_ops agent_ops = {.modify_port = modify_port, .process_mad = process_mad};
