// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Unreliable datagrams, which include management datagrams, with their address handles and groups.
#include "queues.h"

// A request whose Q_Key has this bit sends the QP's own Q_Key instead.
#define QKEY_CONTROLLED BIT(31)
// What a receive holds in place of the header of a packet that had none, since its content is then
// undefined and no program may rely on it.
enum { UNDEFINED_GRH_BYTE = 0xa5 };

struct multicast_member {
  struct list_head node;
  union ib_gid gid;
  struct qp* qp;
};

struct sk_buff* datagram_make_packet(const struct qp* qp, const struct wqe* wqe) {
  struct sk_buff* skb = packet_alloc(PACKET_DATAGRAM, wqe->length);
  struct packet* packet = packet_of(skb);
  u16 pkey_index = qp->ib.qp_type == IB_QPT_GSI ? wqe->datagram.pkey_index : qp->attr.pkey_index;
  adapter_address_packet(adapter_of(qp), packet, &wqe->datagram.path, pkey_index);
  packet->first = packet->last = true;
  packet->source_qpn = qp->ib.qp_num;
  packet->dest_qpn = wqe->datagram.qpn & IB_QPN_MASK;
  packet->qkey = wqe->datagram.qkey & QKEY_CONTROLLED ? qp->attr.qkey : wqe->datagram.qkey;
  return skb;
}

// Returns the index of the P_Key under which the QP accepts the packet, or -1 if it does not.
static int accepting_pkey_index(const struct qp* qp, const struct packet* packet) {
  const struct adapter* adapter = adapter_of(qp);
  if (qp->ib.qp_type == IB_QPT_SMI) return packet->source_qpn == 0 ? 0 : -1;
  if (!qp_is_datagram(qp) || packet->qkey != qp->attr.qkey) return -1;
  if (qp->ib.qp_type == IB_QPT_UD) {
    u16 own = qp->attr.pkey_index;
    return adapter_pkey_matches(adapter, own, packet->pkey) ? own : -1;
  }
  // QP 1 belongs to every partition of its port.
  for (int index = 0; index < PKEY_TABLE_LENGTH; index++) {
    if (adapter_pkey_matches(adapter, index, packet->pkey)) return index;
  }
  return -1;
}

static enum ib_wc_status store_datagram(const struct wqe* receive, struct ib_pd* pd,
                                        const struct packet* packet) {
  struct buffer buffer = wqe_buffer(receive, pd, IB_ACCESS_LOCAL_WRITE);
  struct ib_grh grh = packet->grh;
  if (!packet->has_grh) memset(&grh, UNDEFINED_GRH_BYTE, sizeof(grh));
  if (sizeof(grh) + packet->length > receive->length) return IB_WC_LOC_LEN_ERR;
  bool stored = buffer_write(buffer, 0, &grh, sizeof(grh)) &&
                buffer_write(buffer, sizeof(grh), packet->payload, packet->length);
  return stored ? IB_WC_SUCCESS : IB_WC_LOC_PROT_ERR;
}

void datagram_receive(struct qp* qp, const struct packet* packet) {
  int pkey_index = accepting_pkey_index(qp, packet);
  if (pkey_index < 0) return;
  struct srq* srq = qp->ib.srq ? to_srq(qp->ib.srq) : NULL;
  struct wqe* receive = srq ? srq_fetch(srq) : receive_queue_fetch(&qp->receives);
  if (!receive) {
    adapter_of(qp)->hw_counters[COUNTER_OUT_OF_BUFFER]++;
    return;
  }
  struct completion_entry entry = {
      .wc = {.status = store_datagram(receive, srq ? srq->ib.pd : qp->ib.pd, packet),
             .byte_len = sizeof(struct ib_grh) + packet->length,
             .ex.imm_data = packet->immediate,
             .src_qp = packet->source_qpn,
             .slid = packet->slid,
             .wc_flags =
                 (packet->has_grh ? IB_WC_GRH : 0) | (packet->has_immediate ? IB_WC_WITH_IMM : 0),
             .pkey_index = pkey_index,
             .sl = packet->sl,
             .dlid_path_bits = port_path_bits(&adapter_of(qp)->port, packet->dlid)},
      .solicited = packet->solicited,
  };
  receive_queue_complete(qp, srq, receive, entry);
  // An oversized datagram must not stop the management QPs, which nobody would restart.
  if (entry.wc.status != IB_WC_SUCCESS && qp->ib.qp_type == IB_QPT_UD) qp_enter_error(qp);
}

static bool is_same_gid(const union ib_gid* one, const union ib_gid* other) {
  return memcmp(one, other, sizeof(*one)) == 0;
}

void datagram_receive_multicast(struct adapter* adapter, const struct packet* packet) {
  const struct multicast_member* member;
  if (packet->opcode != PACKET_DATAGRAM || packet->dest_qpn != IB_MULTICAST_QPN) return;
  list_for_each_entry (member, &adapter->multicast_members, node) {
    struct qp* qp = member->qp;
    bool is_own = port_has_lid(&adapter->port, packet->slid) && packet->source_qpn == qp->ib.qp_num;
    if (is_own && qp->blocks_own_multicast) continue;
    if (qp_can_receive(qp) && is_same_gid(&member->gid, &packet->grh.dgid)) {
      datagram_receive(qp, packet);
    }
  }
}

// Takes the QP out of one group, or out of all if `gid` is NULL. Returns whether it was in any.
static bool leave_group(struct qp* qp, const union ib_gid* gid) {
  struct multicast_member *member, *next;
  bool found = false;
  list_for_each_entry_safe (member, next, &adapter_of(qp)->multicast_members, node) {
    if (member->qp != qp || (gid && !is_same_gid(&member->gid, gid))) continue;
    list_del(&member->node);
    kfree(member);
    found = true;
  }
  return found;
}

void datagram_leave_groups(struct qp* qp) { leave_group(qp, NULL); }

static int attach_mcast(struct ib_qp* ib, union ib_gid* gid, u16 lid) {
  struct multicast_member* member = kmalloc(sizeof(*member), GFP_KERNEL);
  if (!member) return -ENOMEM;
  *member = (struct multicast_member){.gid = *gid, .qp = to_qp(ib)};
  engine_lock();
  // A QP that attaches twice still gets one copy of each packet.
  leave_group(member->qp, gid);
  list_add_tail(&member->node, &to_adapter(ib->device)->multicast_members);
  engine_unlock();
  return 0;
}

static int detach_mcast(struct ib_qp* ib, union ib_gid* gid, u16 lid) {
  engine_lock();
  bool found = leave_group(to_qp(ib), gid);
  engine_unlock();
  return found ? 0 : -EINVAL;
}

static int create_ah(struct ib_ah* ib, struct rdma_ah_init_attr* init, struct ib_udata* udata) {
  to_address_handle(ib)->path = *init->ah_attr;
  to_address_handle(ib)->path.grh.sgid_attr = NULL;
  return 0;
}

static int query_ah(struct ib_ah* ib, struct rdma_ah_attr* path) {
  *path = to_address_handle(ib)->path;
  return 0;
}

static int destroy_ah(struct ib_ah* ib, u32 flags) { return 0; }

const struct ib_device_ops datagram_ops = {
    .attach_mcast = attach_mcast,
    .create_ah = create_ah,
    .create_user_ah = create_ah,
    .destroy_ah = destroy_ah,
    .detach_mcast = detach_mcast,
    .query_ah = query_ah,
    INIT_RDMA_OBJ_SIZE(ib_ah, address_handle, ib),
};
