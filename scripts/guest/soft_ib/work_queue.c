// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Requests enter and leave their queues here, whether a queue is a list or a ConnectX's ring.
#include <linux/uaccess.h>

#include "mlx5.h"
#include "queues.h"

struct wqe* wqe_alloc(u32 max_sge, u32 max_inline, gfp_t flags) {
  struct wqe* wqe = kzalloc(struct_size(wqe, sge, max_sge) + max_inline, flags);
  if (wqe) wqe->inline_data = (u8*)&wqe->sge[max_sge];
  return wqe;
}

void wqe_add_sge(struct wqe* wqe, struct ib_sge sge) {
  wqe->sge[wqe->sge_count++] = sge;
  wqe->length += sge.length;
}

void wqe_free_all(struct list_head* wqes) {
  struct wqe *wqe, *next;
  list_for_each_entry_safe (wqe, next, wqes, node) kfree(wqe);
  INIT_LIST_HEAD(wqes);
}

bool wqe_read_payload(const struct wqe* wqe, struct ib_pd* pd, u32 offset, void* data, u32 length) {
  u32 from_inline = offset < wqe->inline_length ? min(length, wqe->inline_length - offset) : 0;
  if (from_inline > 0) memcpy(data, wqe->inline_data + offset, from_inline);
  return buffer_read(wqe_buffer(wqe, pd, 0), offset + from_inline - wqe->inline_length,
                     data + from_inline, length - from_inline);
}

void posted_list_init(struct posted_list* list, u32 depth, u32 max_sge) {
  spin_lock_init(&list->lock);
  INIT_LIST_HEAD(&list->wqes);
  list->depth = depth;
  list->max_sge = max_sge;
}

void posted_list_clear(struct posted_list* list) {
  spin_lock_irq(&list->lock);
  wqe_free_all(&list->wqes);
  list->used = 0;
  spin_unlock_irq(&list->lock);
}

// Takes over the request, even if the list is full.
static int posted_list_add(struct posted_list* list, struct wqe* wqe) {
  unsigned long flags;
  spin_lock_irqsave(&list->lock, flags);
  bool has_room = list->used < list->depth;
  if (has_room) {
    list->used++;
    list_add_tail(&wqe->node, &list->wqes);
  }
  spin_unlock_irqrestore(&list->lock, flags);
  if (!has_room) kfree(wqe);
  return has_room ? 0 : -ENOMEM;
}

static struct wqe* posted_list_take(struct posted_list* list, bool frees_slot) {
  spin_lock_irq(&list->lock);
  struct wqe* wqe = list_first_entry_or_null(&list->wqes, struct wqe, node);
  if (wqe) list_del(&wqe->node);
  if (wqe && frees_slot) list->used--;
  spin_unlock_irq(&list->lock);
  return wqe;
}

// As on a card, a send's slot stays taken until its completion, or a later one, has been polled.
struct wqe* send_queue_fetch(struct qp* qp) {
  return qp->rings ? send_ring_fetch(qp) : posted_list_take(&qp->sends, false);
}

struct wqe* receive_queue_fetch(struct receive_queue* queue) {
  return queue->ring ? receive_ring_fetch(queue->ring) : posted_list_take(&queue->posted, true);
}

u32 receive_queue_length(struct receive_queue* queue) {
  return queue->ring ? receive_ring_length(queue->ring) : READ_ONCE(queue->posted.used);
}

static enum ib_wc_opcode completion_opcode(enum ib_wr_opcode opcode) {
  if (opcode_is_write(opcode)) return IB_WC_RDMA_WRITE;
  switch (opcode) {
    case IB_WR_RDMA_READ: return IB_WC_RDMA_READ;
    case IB_WR_ATOMIC_CMP_AND_SWP: return IB_WC_COMP_SWAP;
    case IB_WR_ATOMIC_FETCH_AND_ADD: return IB_WC_FETCH_ADD;
    case IB_WR_LOCAL_INV: return IB_WC_LOCAL_INV;
    case IB_WR_REG_MR: return IB_WC_REG_MR;
    default: return IB_WC_SEND;
  }
}

void send_queue_complete(struct qp* qp, struct wqe* wqe, enum ib_wc_status status) {
  qp->requester.unsignalled++;
  if (status != IB_WC_SUCCESS || wqe->flags & IB_SEND_SIGNALED) {
    struct completion_entry entry = {
        .wc = {.wr_id = wqe->id,
               .status = status,
               .opcode = completion_opcode(wqe->opcode),
               .byte_len = wqe->length,
               .qp = &qp->ib},
        .is_send = true,
        .freed_slots = qp->requester.unsignalled,
        .mlx5_opcode = wqe->mlx5_opcode,
    };
    qp->requester.unsignalled = 0;
    if (qp->rings) {
      entry.user_index = qp->rings->user_index;
      qp->rings->send.released = wqe->ring_end;
    }
    cq_add(to_cq(qp->ib.send_cq), &entry);
  }
  kfree(wqe);
}

void receive_queue_complete(struct qp* qp, struct srq* srq, struct wqe* wqe,
                            struct completion_entry entry) {
  bool is_xrc = qp->ib.qp_type == IB_QPT_XRC_TGT;
  entry.wc.wr_id = wqe->id;
  entry.wc.qp = &qp->ib;
  entry.wc.opcode |= IB_WC_RECV;
  if (is_xrc) {
    entry.user_index = srq->queue.ring->user_index;
  } else if (qp->rings) {
    entry.user_index = qp->rings->user_index;
  }
  cq_add(to_cq(is_xrc ? srq->ib.ext.cq : qp->ib.recv_cq), &entry);
  kfree(wqe);
}

static void copy_destination(const struct qp* qp, const struct ib_send_wr* wr, struct wqe* wqe) {
  if (qp_is_datagram(qp)) {
    wqe->datagram.path = to_address_handle(ud_wr(wr)->ah)->path;
    wqe->datagram.qpn = ud_wr(wr)->remote_qpn;
    wqe->datagram.qkey = ud_wr(wr)->remote_qkey;
    wqe->datagram.pkey_index = ud_wr(wr)->pkey_index % PKEY_TABLE_LENGTH;
  } else if (wr->opcode == IB_WR_REG_MR) {
    wqe->registration.iova = reg_wr(wr)->mr->iova;
    wqe->registration.length = reg_wr(wr)->mr->length;
    wqe->registration.key = reg_wr(wr)->key;
    wqe->registration.access = reg_wr(wr)->access;
  } else if (opcode_is_atomic(wr->opcode)) {
    wqe->remote.address = atomic_wr(wr)->remote_addr;
    wqe->remote.rkey = atomic_wr(wr)->rkey;
    wqe->remote.compare_add = atomic_wr(wr)->compare_add;
    wqe->remote.swap = atomic_wr(wr)->swap;
  } else if (opcode_is_write(wr->opcode) || wr->opcode == IB_WR_RDMA_READ) {
    wqe->remote.address = rdma_wr(wr)->remote_addr;
    wqe->remote.rkey = rdma_wr(wr)->rkey;
  }
}

static int copy_inline_data(const struct qp* qp, struct ib_sge sge, struct wqe* wqe) {
  u8* place = wqe->inline_data + wqe->inline_length;
  if (sge.length > qp->attr.cap.max_inline_data - wqe->inline_length) return -ENOMEM;
  wqe->inline_length += sge.length;
  wqe->length += sge.length;
  if (qp->ib.uobject) {
    return copy_from_user(place, u64_to_user_ptr(sge.addr), sge.length) ? -EFAULT : 0;
  }
  memcpy(place, (const void*)sge.addr, sge.length);
  return 0;
}

static int post_one_send(struct qp* qp, const struct ib_send_wr* wr) {
  u32 sge_count = opcode_is_local(wr->opcode) ? 0 : wr->num_sge;
  bool is_inline = wr->send_flags & IB_SEND_INLINE && !opcode_returns_data(wr->opcode);
  if (READ_ONCE(qp->attr.qp_state) < IB_QPS_RTS || !qp_supports(qp, wr->opcode) ||
      sge_count > qp->sends.max_sge) {
    return -EINVAL;
  }
  struct wqe* wqe = wqe_alloc(sge_count, is_inline ? qp->attr.cap.max_inline_data : 0, GFP_ATOMIC);
  if (!wqe) return -ENOMEM;
  wqe->id = wr->wr_id;
  wqe->opcode = wr->opcode;
  wqe->flags = wr->send_flags | (qp->signals_all ? IB_SEND_SIGNALED : 0);
  wqe->immediate = wr->ex.imm_data;
  copy_destination(qp, wr, wqe);
  int error = 0;
  for (u32 index = 0; index < sge_count && !error; index++) {
    if (is_inline) {
      error = copy_inline_data(qp, wr->sg_list[index], wqe);
    } else {
      wqe_add_sge(wqe, wr->sg_list[index]);
    }
  }
  if (error) kfree(wqe);
  return error ?: posted_list_add(&qp->sends, wqe);
}

static int post_send(struct ib_qp* ib, const struct ib_send_wr* wr, const struct ib_send_wr** bad) {
  int error = 0;
  while (wr && !(error = post_one_send(to_qp(ib), wr))) wr = wr->next;
  if (error) *bad = wr;
  engine_schedule(&to_qp(ib)->work);
  return error;
}

static int post_one_receive(struct posted_list* list, const struct ib_recv_wr* wr) {
  if ((u32)wr->num_sge > list->max_sge) return -EINVAL;
  struct wqe* wqe = wqe_alloc(wr->num_sge, 0, GFP_ATOMIC);
  if (!wqe) return -ENOMEM;
  wqe->id = wr->wr_id;
  for (int index = 0; index < wr->num_sge; index++) wqe_add_sge(wqe, wr->sg_list[index]);
  return posted_list_add(list, wqe);
}

static int post_receives(struct posted_list* list, const struct ib_recv_wr* wr,
                         const struct ib_recv_wr** bad) {
  int error = 0;
  while (wr && !(error = post_one_receive(list, wr))) wr = wr->next;
  if (error) *bad = wr;
  return error;
}

static int post_recv(struct ib_qp* ib, const struct ib_recv_wr* wr, const struct ib_recv_wr** bad) {
  struct qp* qp = to_qp(ib);
  if (READ_ONCE(qp->attr.qp_state) == IB_QPS_RESET) {
    *bad = wr;
    return -EINVAL;
  }
  int error = post_receives(&qp->receives.posted, wr, bad);
  if (READ_ONCE(qp->attr.qp_state) == IB_QPS_ERR) engine_schedule(&qp->work);
  return error;
}

static int post_srq_recv(struct ib_srq* ib, const struct ib_recv_wr* wr,
                         const struct ib_recv_wr** bad) {
  return post_receives(&to_srq(ib)->queue.posted, wr, bad);
}

const struct ib_device_ops work_queue_ops = {
    .post_recv = post_recv, .post_send = post_send, .post_srq_recv = post_srq_recv};
