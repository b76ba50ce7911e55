// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Makes adapters and registers them with Linux's RDMA core.
#include "adapter.h"

#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/utsname.h>

#include "memory.h"
#include "mlx5.h"
#include "queues.h"

static int query_device(struct ib_device* device, struct ib_device_attr* attr,
                        struct ib_udata* udata) {
  *attr = (struct ib_device_attr){
      .sys_image_guid = device->node_guid,
      .device_cap_flags = IB_DEVICE_MEM_MGT_EXTENSIONS | IB_DEVICE_RC_RNR_NAK_GEN |
                          IB_DEVICE_PORT_ACTIVE_EVENT | IB_DEVICE_SYS_IMAGE_GUID,
      .kernel_cap_flags = IBK_ALLOW_USER_UNREG | IBK_BLOCK_MULTICAST_LOOPBACK,
      .max_mr_size = U64_MAX,
      .page_size_cap = PAGE_SIZE,
      .max_qp = 1 << 17,
      .max_qp_wr = MAX_QUEUE_DEPTH,
      .max_send_sge = MAX_SGE,
      .max_recv_sge = MAX_SGE,
      .max_sge_rd = MAX_SGE,
      .max_cq = 1 << 24,
      .max_cqe = MAX_CQ_DEPTH,
      .max_mr = 1 << 24,
      .max_pd = 1 << 23,
      .max_qp_rd_atom = MAX_RD_ATOMIC,
      .max_qp_init_rd_atom = MAX_RD_ATOMIC,
      .max_res_rd_atom = MAX_RD_ATOMIC << 17,
      .atomic_cap = IB_ATOMIC_HCA,
      .max_mcast_grp = 1 << 21,
      .max_mcast_qp_attach = 240,
      .max_total_mcast_qp_attach = 240 << 21,
      .max_ah = INT_MAX,
      .max_srq = 1 << 23,
      .max_srq_wr = MAX_QUEUE_DEPTH - 1,
      .max_srq_sge = MAX_SGE + 1,
      .max_fast_reg_page_list_len = MAX_FAST_REG_PAGES,
      .max_pkeys = PKEY_TABLE_LENGTH,
      .local_ca_ack_delay = 16,
  };
  if (to_adapter(device)->card == CARD_CONNECTX) {
    attr->vendor_id = MELLANOX_OUI;
    attr->vendor_part_id = CONNECTX_6_DEVICE_ID;
    attr->device_cap_flags |= IB_DEVICE_XRC;
  }
  return 0;
}

static int query_port(struct ib_device* device, u32 number, struct ib_port_attr* attr) {
  const struct port* port = &to_adapter(device)->port;
  *attr = (struct ib_port_attr){
      .state = port->state,
      .phys_state = port_physical_state(port),
      .max_mtu = port->max_mtu,
      .active_mtu = port_mtu(port),
      .gid_tbl_len = 1,
      .pkey_tbl_len = PKEY_TABLE_LENGTH,
      .port_cap_flags = port->capabilities,
      .max_msg_sz = MAX_MESSAGE_SIZE,
      .lid = port_lid(port),
      .lmc = port_lmc(port),
      .sm_lid = port_sm_lid(port),
      .sm_sl = port->info.neighbormtu_mastersmsl & 0xf,
      .subnet_timeout = port->info.clientrereg_resv_subnetto & 0x1f,
      .max_vl_num = 1,
      .active_width = port->is_degraded ? IB_WIDTH_1X : IB_WIDTH_4X,
      .active_speed = port->is_degraded ? IB_SPEED_SDR : IB_SPEED_QDR,
  };
  return 0;
}

static int get_port_immutable(struct ib_device* device, u32 number,
                              struct ib_port_immutable* immutable) {
  *immutable = (struct ib_port_immutable){.pkey_tbl_len = PKEY_TABLE_LENGTH,
                                          .gid_tbl_len = 1,
                                          .core_cap_flags = RDMA_CORE_PORT_IBA_IB,
                                          .max_mad_size = IB_MGMT_MAD_SIZE};
  return 0;
}

static int query_gid(struct ib_device* device, u32 number, int index, union ib_gid* gid) {
  *gid = adapter_gid(to_adapter(device));
  return 0;
}

static int query_pkey(struct ib_device* device, u32 number, u16 index, u16* pkey) {
  if (index >= PKEY_TABLE_LENGTH) return -EINVAL;
  *pkey = be16_to_cpu(to_adapter(device)->pkeys[index]);
  return 0;
}

// With this callback, removing an adapter destroys the programs' objects, as mlx5_ib's removal
// does. Without it, removal would wait for the programs to close the device, as Soft-RoCE's does.
static void disassociate_ucontext(struct ib_ucontext* context) {}

static void release_adapter(struct ib_device* device) {
  struct adapter* adapter = to_adapter(device);
  port_detach(&adapter->port);
  platform_device_unregister(adapter->parent);
}

static const struct ib_device_ops device_ops = {
    .owner = THIS_MODULE,
    .dealloc_driver = release_adapter,
    .disassociate_ucontext = disassociate_ucontext,
    .get_port_immutable = get_port_immutable,
    .query_device = query_device,
    .query_gid = query_gid,
    .query_pkey = query_pkey,
    .query_port = query_port,
};

static int alloc_generic_ucontext(struct ib_ucontext* context, struct ib_udata* udata) { return 0; }

static void dealloc_generic_ucontext(struct ib_ucontext* context) {}

struct generic_ucontext {
  struct ib_ucontext ib;
};

static const struct ib_device_ops generic_ops = {
    .driver_id = RDMA_DRIVER_HFI1,
    .uverbs_abi_ver = 1,
    .alloc_ucontext = alloc_generic_ucontext,
    .dealloc_ucontext = dealloc_generic_ucontext,
    INIT_RDMA_OBJ_SIZE(ib_ucontext, generic_ucontext, ib),
};

static void set_adapter_ops(struct adapter* adapter) {
  const struct ib_device_ops* const parts[] = {
      adapter->card == CARD_CONNECTX ? &mlx5_context_ops : &generic_ops,
      &device_ops,
      &agent_ops,
      &counter_ops,
      &fault_ops,
      &memory_ops,
      &cq_ops,
      &qp_ops,
      &srq_ops,
      &work_queue_ops,
      &datagram_ops,
  };
  for (size_t index = 0; index < ARRAY_SIZE(parts); index++) {
    ib_set_device_ops(&adapter->ib, parts[index]);
  }
  if (adapter->card == CARD_CONNECTX) return;
  adapter->ib.uverbs_cmd_mask |=
      BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) | BIT_ULL(IB_USER_VERBS_CMD_POST_RECV) |
      BIT_ULL(IB_USER_VERBS_CMD_POST_SRQ_RECV) | BIT_ULL(IB_USER_VERBS_CMD_POLL_CQ) |
      BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
}

static void init_adapter(struct adapter* adapter, const char* name, struct net_device* cable) {
  adapter->ib.node_type = RDMA_NODE_IB_CA;
  adapter->ib.node_guid = port_make_guid(cable, RDMA_NODE_IB_CA);
  adapter->ib.phys_port_cnt = 1;
  adapter->ib.num_comp_vectors = num_possible_cpus();
  scnprintf(adapter->ib.node_desc, sizeof(adapter->ib.node_desc), "%.40s %s",
            init_utsname()->nodename, name);
  adapter->port = (struct port){
      .number = 1,
      .receive = adapter_receive,
      .state_changed = adapter_port_changed,
      .capabilities = IB_PORT_TRAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP | IB_PORT_CLIENT_REG_SUP |
                      IB_PORT_CAP_MASK_NOTICE_SUP,
  };
  port_init(&adapter->port);
  adapter->pkeys[0] = cpu_to_be16(IB_DEFAULT_PKEY_FULL);
  INIT_LIST_HEAD(&adapter->multicast_members);
  xa_init_flags(&adapter->qps, XA_FLAGS_ALLOC);
  xa_init_flags(&adapter->srqs, XA_FLAGS_ALLOC);
  xa_init_flags(&adapter->mrs, XA_FLAGS_ALLOC);
  // Numbers that coincide on two adapters would hide a program that confuses its own with its
  // peer's, so each adapter starts from its own.
  u32 first_number = 0x1000 * (cable->dev_addr[4] + 1) + 0x100 * cable->dev_addr[5];
  adapter->next_qpn = adapter->next_srqn = adapter->next_mr_index = first_number;
  set_adapter_ops(adapter);
}

// The parent stands for the PCI function. Programs find an adapter's IPoIB interfaces under it.
static int add_parent_device(struct adapter* adapter) {
  struct platform_device* parent =
      platform_device_register_simple("soft_ib", PLATFORM_DEVID_AUTO, NULL, 0);
  if (IS_ERR(parent)) return PTR_ERR(parent);
  adapter->parent = parent;
  adapter->ib.dev.parent = &parent->dev;
  return adapter->card == CARD_CONNECTX ? device_add_group(&parent->dev, &mlx5_pci_ids) : 0;
}

int adapter_add(const char* name, struct net_device* cable, enum card card) {
  struct adapter* adapter = ib_alloc_device(adapter, ib);
  if (!adapter) return -ENOMEM;
  adapter->card = card;
  init_adapter(adapter, name, cable);
  int error = add_parent_device(adapter);
  if (!error) error = port_attach(&adapter->port, cable);
  // With no DMA device, the core hands the driver kernel addresses in place of bus addresses.
  if (!error) error = ib_register_device(&adapter->ib, name, NULL);
  if (error) {
    ib_dealloc_device(&adapter->ib);
    return error;
  }
  engine_lock();
  port_set_enabled(&adapter->port, true);
  engine_unlock();
  return 0;
}
