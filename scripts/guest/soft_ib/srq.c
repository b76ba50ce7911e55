// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Shared receive queues, and the XRC domains that hold some of them.
#include "mlx5.h"
#include "queues.h"

struct wqe* srq_fetch(struct srq* srq) {
  struct wqe* wqe = receive_queue_fetch(&srq->queue);
  if (wqe && receive_queue_length(&srq->queue) < srq->limit) {
    struct ib_event event = {
        .device = srq->ib.device, .element.srq = &srq->ib, .event = IB_EVENT_SRQ_LIMIT_REACHED};
    srq->limit = 0;
    if (srq->ib.event_handler) srq->ib.event_handler(&event, srq->ib.srq_context);
  }
  return wqe;
}

static int destroy_srq(struct ib_srq* ib, struct ib_udata* udata) {
  struct srq* srq = to_srq(ib);
  engine_lock();
  xa_erase(&to_adapter(ib->device)->srqs, srq->number);
  engine_unlock();
  posted_list_clear(&srq->queue.posted);
  if (srq->queue.ring) srq_ring_destroy(srq);
  return 0;
}

static int create_srq(struct ib_srq* ib, struct ib_srq_init_attr* init, struct ib_udata* udata) {
  struct adapter* adapter = to_adapter(ib->device);
  struct srq* srq = to_srq(ib);
  bool has_ring = uses_rings(ib->device, udata);
  if (init->srq_type != IB_SRQT_BASIC && !(init->srq_type == IB_SRQT_XRC && has_ring)) {
    return -EOPNOTSUPP;
  }
  if (init->attr.max_wr >= MAX_QUEUE_DEPTH || init->attr.max_sge > MAX_SGE + 1) return -EINVAL;
  posted_list_init(&srq->queue.posted, init->attr.max_wr, init->attr.max_sge);
  // The number is only reserved at first, so that XRC packets cannot reach a queue without a ring.
  int error = xa_alloc_cyclic(&adapter->srqs, &srq->number, NULL, XA_LIMIT(1, 0xffffff),
                              &adapter->next_srqn, GFP_KERNEL);
  if (error < 0) return error;
  error = has_ring ? srq_ring_create(srq, &init->attr, udata) : 0;
  if (!error) error = xa_err(xa_store(&adapter->srqs, srq->number, srq, GFP_KERNEL));
  if (error) destroy_srq(ib, udata);
  if (init->srq_type == IB_SRQT_XRC) ib->ext.xrc.srq_num = srq->number;
  return error;
}

// Like mlx5_ib_modify_srq, this refuses to resize.
static int modify_srq(struct ib_srq* ib, struct ib_srq_attr* attr, enum ib_srq_attr_mask mask,
                      struct ib_udata* udata) {
  struct srq* srq = to_srq(ib);
  if (mask & IB_SRQ_MAX_WR) return -EINVAL;
  if (!(mask & IB_SRQ_LIMIT)) return 0;
  if (attr->srq_limit > srq->queue.posted.depth) return -EINVAL;
  engine_lock();
  srq->limit = attr->srq_limit;
  engine_unlock();
  return 0;
}

static int query_srq(struct ib_srq* ib, struct ib_srq_attr* attr) {
  const struct srq* srq = to_srq(ib);
  *attr = (struct ib_srq_attr){.max_wr = srq->queue.posted.depth,
                               .max_sge = srq->queue.posted.max_sge,
                               .srq_limit = srq->limit};
  return 0;
}

// An XRC domain has no state here, since its address identifies it.
struct xrc_domain {
  struct ib_xrcd ib;
};

static int alloc_xrcd(struct ib_xrcd* domain, struct ib_udata* udata) {
  return to_adapter(domain->device)->card == CARD_CONNECTX ? 0 : -EOPNOTSUPP;
}

static int dealloc_xrcd(struct ib_xrcd* domain, struct ib_udata* udata) { return 0; }

const struct ib_device_ops srq_ops = {
    .alloc_xrcd = alloc_xrcd,
    .create_srq = create_srq,
    .dealloc_xrcd = dealloc_xrcd,
    .destroy_srq = destroy_srq,
    .modify_srq = modify_srq,
    .query_srq = query_srq,
    INIT_RDMA_OBJ_SIZE(ib_srq, srq, ib),
    INIT_RDMA_OBJ_SIZE(ib_xrcd, xrc_domain, ib),
};
