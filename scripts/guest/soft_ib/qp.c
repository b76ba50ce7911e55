// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// The life and the states of a queue pair.
#include "mlx5.h"
#include "queues.h"

// Receives have no doorbell, so a ring in the error state is searched for new ones this often.
enum { FLUSH_POLL_INTERVAL = HZ / 25 };

void qp_raise_event(struct qp* qp, enum ib_event_type type) {
  struct ib_event event = {.device = qp->ib.device, .element.qp = &qp->ib, .event = type};
  if (qp->ib.event_handler) qp->ib.event_handler(&event, qp->ib.qp_context);
}

bool qp_supports(const struct qp* qp, enum ib_wr_opcode opcode) {
  if (opcode == IB_WR_SEND || opcode == IB_WR_SEND_WITH_IMM || opcode == WR_NOP) return true;
  if (qp_is_datagram(qp)) return false;
  if (opcode_is_write(opcode) || opcode_is_local(opcode)) return true;
  return qp_is_reliable(qp) && (opcode == IB_WR_SEND_WITH_INV || opcode_returns_data(opcode));
}

// As in mlx5_ib's set_qpc_atomic_flags, a QP with no responder resources has no right to be read.
int qp_remote_access(const struct qp* qp) {
  int access = qp->attr.qp_access_flags & IB_ACCESS_REMOTE_WRITE;
  if (qp->attr.max_dest_rd_atomic == 0) return access;
  return access | (qp->attr.qp_access_flags & (IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC));
}

struct sk_buff* qp_make_packet(const struct qp* qp, enum packet_opcode opcode, u32 psn,
                               u32 length) {
  struct sk_buff* skb = packet_alloc(opcode, length);
  struct packet* packet = packet_of(skb);
  adapter_address_packet(adapter_of(qp), packet, &qp->attr.ah_attr, qp->attr.pkey_index);
  packet->source_type = qp->ib.qp_type;
  packet->dest_qpn = qp->attr.dest_qp_num;
  packet->psn = psn;
  return skb;
}

static void flush_qp(struct qp* qp) {
  requester_flush(qp);
  responder_flush(qp);
  if (qp->receives.ring) engine_schedule_at(&qp->work, jiffies + FLUSH_POLL_INTERVAL);
}

void qp_enter_error(struct qp* qp) {
  bool is_new = qp->attr.qp_state != IB_QPS_ERR;
  responder_send_due_ack(qp);
  WRITE_ONCE(qp->attr.qp_state, IB_QPS_ERR);
  flush_qp(qp);
  if (is_new && qp->ib.srq) qp_raise_event(qp, IB_EVENT_QP_LAST_WQE_REACHED);
}

static void run_qp(struct engine_work* work) {
  struct qp* qp = container_of(work, struct qp, work);
  responder_send_due_ack(qp);
  switch (qp->attr.qp_state) {
    case IB_QPS_RTS: return requester_run(qp);
    case IB_QPS_SQE: return requester_flush(qp);
    case IB_QPS_ERR: return flush_qp(qp);
    default: return;
  }
}

// A card acts on a doorbell, and acknowledges a packet, before a program can make its next system
// call. The engine may lag, so it catches up before the QP changes.
static void catch_up(struct qp* qp) {
  if (qp->rings) doorbells_read(qp->rings->doorbell->page);
  if (qp_can_receive(qp)) run_qp(&qp->work);
}

static void reset_qp(struct qp* qp) {
  qp->attr = (struct ib_qp_attr){.cap = qp->attr.cap};
  requester_reset(qp);
  responder_reset(qp);
  if (qp->ib.send_cq) cq_purge(to_cq(qp->ib.send_cq), qp);
  if (qp->ib.recv_cq) cq_purge(to_cq(qp->ib.recv_cq), qp);
  posted_list_clear(&qp->sends);
  posted_list_clear(&qp->receives.posted);
  if (qp->rings) qp_rings_reset(qp->rings);
}

static int check_qp_request(const struct ib_qp_init_attr* init, bool has_rings) {
  const struct ib_qp_cap* cap = &init->cap;
  // An XRC target has no queues. It needs an XRC domain, which only a ConnectX gives.
  if (init->qp_type == IB_QPT_XRC_TGT) return 0;
  if (init->qp_type == IB_QPT_XRC_INI ? !has_rings : init->qp_type > IB_QPT_UD) return -EOPNOTSUPP;
  if (init->create_flags & ~IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK) return -EOPNOTSUPP;
  // libmlx5 has turned the capacities into the sizes of its rings, which are checked instead.
  if (has_rings) return 0;
  bool fits = max(cap->max_send_wr, cap->max_recv_wr) <= MAX_QUEUE_DEPTH &&
              max(cap->max_send_sge, cap->max_recv_sge) <= MAX_SGE &&
              cap->max_inline_data <= MAX_INLINE;
  return fits ? 0 : -EINVAL;
}

static int number_qp(struct qp* qp) {
  struct adapter* adapter = adapter_of(qp);
  if (qp->ib.qp_type == IB_QPT_SMI || qp->ib.qp_type == IB_QPT_GSI) {
    qp->ib.qp_num = qp->ib.qp_type == IB_QPT_SMI ? 0 : 1;
    return xa_insert(&adapter->qps, qp->ib.qp_num, qp, GFP_KERNEL);
  }
  return min(0, xa_alloc_cyclic(&adapter->qps, &qp->ib.qp_num, qp,
                                XA_LIMIT(2, IB_MULTICAST_QPN - 1), &adapter->next_qpn, GFP_KERNEL));
}

static int destroy_qp(struct ib_qp* ib, struct ib_udata* udata) {
  struct qp* qp = to_qp(ib);
  engine_lock();
  catch_up(qp);
  xa_erase(&adapter_of(qp)->qps, ib->qp_num);
  datagram_leave_groups(qp);
  reset_qp(qp);
  if (qp->rings) doorbell_detach(qp->rings);
  engine_cancel(&qp->work);
  engine_unlock();
  if (qp->rings) qp_rings_free(qp->rings);
  return 0;
}

static int create_qp(struct ib_qp* ib, struct ib_qp_init_attr* init, struct ib_udata* udata) {
  struct qp* qp = to_qp(ib);
  bool has_rings = uses_rings(ib->device, udata) && init->qp_type != IB_QPT_XRC_TGT;
  int error = check_qp_request(init, has_rings);
  if (error) return error;
  qp->attr.cap = init->cap;
  qp->signals_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
  qp->blocks_own_multicast = init->create_flags & IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK;
  posted_list_init(&qp->sends, init->cap.max_send_wr, init->cap.max_send_sge);
  posted_list_init(&qp->receives.posted, init->srq ? 0 : init->cap.max_recv_wr,
                   init->cap.max_recv_sge);
  INIT_LIST_HEAD(&qp->requester.in_flight);
  engine_work_init(&qp->work, run_qp);
  error = number_qp(qp);
  if (error) return error;
  if (has_rings) error = qp_rings_create(qp, udata);
  if (error) destroy_qp(ib, udata);
  return error;
}

static bool are_valid_attributes(const struct ib_qp_attr* attr, int mask) {
  if (mask & IB_QP_PORT && attr->port_num != 1) return false;
  if (mask & IB_QP_PKEY_INDEX && attr->pkey_index >= PKEY_TABLE_LENGTH) return false;
  if (mask & IB_QP_PATH_MTU && ib_mtu_enum_to_int(attr->path_mtu) < 0) return false;
  if (mask & IB_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > MAX_RD_ATOMIC) return false;
  return !(mask & IB_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > MAX_RD_ATOMIC);
}

// Values that are too wide lose their upper bits, as they do in a card's QP context.
static void store_attributes(struct qp* qp, const struct ib_qp_attr* attr, int mask) {
  struct ib_qp_attr* own = &qp->attr;
  if (mask & IB_QP_ACCESS_FLAGS) own->qp_access_flags = attr->qp_access_flags;
  if (mask & IB_QP_PKEY_INDEX) own->pkey_index = attr->pkey_index;
  if (mask & IB_QP_PORT) own->port_num = attr->port_num;
  if (mask & IB_QP_QKEY) own->qkey = attr->qkey;
  if (mask & IB_QP_AV) own->ah_attr = attr->ah_attr;
  own->ah_attr.grh.sgid_attr = NULL;
  if (mask & IB_QP_PATH_MTU) own->path_mtu = attr->path_mtu;
  if (mask & IB_QP_DEST_QPN) own->dest_qp_num = attr->dest_qp_num & IB_QPN_MASK;
  if (mask & IB_QP_TIMEOUT) own->timeout = attr->timeout & 31;
  if (mask & IB_QP_RETRY_CNT) own->retry_cnt = attr->retry_cnt & 7;
  if (mask & IB_QP_RNR_RETRY) own->rnr_retry = attr->rnr_retry & 7;
  if (mask & IB_QP_MIN_RNR_TIMER) own->min_rnr_timer = attr->min_rnr_timer & 31;
  if (mask & IB_QP_MAX_QP_RD_ATOMIC) own->max_rd_atomic = attr->max_rd_atomic;
  if (mask & IB_QP_MAX_DEST_RD_ATOMIC) own->max_dest_rd_atomic = attr->max_dest_rd_atomic;
  if (mask & IB_QP_RQ_PSN) qp->responder.expected_psn = attr->rq_psn & PSN_MASK;
  if (mask & IB_QP_SQ_PSN) requester_start(qp, attr->sq_psn & PSN_MASK);
}

static int change_qp(struct qp* qp, const struct ib_qp_attr* attr, int mask) {
  enum ib_qp_state state = mask & IB_QP_STATE ? attr->qp_state : qp->attr.qp_state;
  if (state == IB_QPS_SQD || mask & IB_QP_ALT_PATH) return -EOPNOTSUPP;
  if (!ib_modify_qp_is_ok(qp->attr.qp_state, state, qp->ib.qp_type, mask) ||
      !are_valid_attributes(attr, mask)) {
    return -EINVAL;
  }
  store_attributes(qp, attr, mask);
  if (state == IB_QPS_ERR) {
    qp_enter_error(qp);
  } else if (state == IB_QPS_RESET) {
    reset_qp(qp);
  } else {
    WRITE_ONCE(qp->attr.qp_state, state);
  }
  return 0;
}

static int modify_qp(struct ib_qp* ib, struct ib_qp_attr* attr, int mask, struct ib_udata* udata) {
  if (mask & ~IB_QP_ATTR_STANDARD_BITS) return -EOPNOTSUPP;
  engine_lock();
  catch_up(to_qp(ib));
  int error = change_qp(to_qp(ib), attr, mask);
  engine_unlock();
  return error;
}

// mlx5_ib's query_qp_attr reports the card's context, and not what the program asked for. The
// context holds only the rights in effect, and the logarithms of the two depths.
static void report_as_mlx5(const struct qp* qp, struct ib_qp_attr* attr) {
  attr->qp_access_flags = qp_remote_access(qp);
  attr->max_rd_atomic = roundup_pow_of_two(attr->max_rd_atomic ?: 1);
  attr->max_dest_rd_atomic = roundup_pow_of_two(attr->max_dest_rd_atomic ?: 1);
}

static int query_qp(struct ib_qp* ib, struct ib_qp_attr* attr, int mask,
                    struct ib_qp_init_attr* init) {
  const struct qp* qp = to_qp(ib);
  engine_lock();
  *attr = qp->attr;
  attr->cur_qp_state = attr->qp_state;
  attr->sq_psn = qp->requester.end_psn;
  attr->rq_psn = qp->responder.expected_psn;
  attr->ah_attr.type = attr->alt_ah_attr.type = RDMA_AH_ATTR_TYPE_IB;
  if (adapter_of(qp)->card == CARD_CONNECTX) report_as_mlx5(qp, attr);
  engine_unlock();
  *init = (struct ib_qp_init_attr){
      .qp_context = ib->qp_context,
      .send_cq = ib->send_cq,
      .recv_cq = ib->recv_cq,
      .srq = ib->srq,
      .cap = attr->cap,
      .sq_sig_type = qp->signals_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
      .qp_type = ib->qp_type,
  };
  return 0;
}

const struct ib_device_ops qp_ops = {
    .create_qp = create_qp,
    .destroy_qp = destroy_qp,
    .modify_qp = modify_qp,
    .query_qp = query_qp,
    INIT_RDMA_OBJ_SIZE(ib_qp, qp, ib),
};
