// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Completion queues. Those of a program on a ConnectX continue in mlx5_cq.c.
#include "compat.h"
#include "mlx5.h"
#include "queues.h"
#include "violation.h"

struct listed_completion {
  struct list_head node;
  struct ib_wc wc;
  u32 freed_slots;
};

// Handlers expect an interrupt's context. The softirq that one raises runs when this returns.
void cq_notify(struct cq* cq) {
  local_bh_disable();
  cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
  local_bh_enable();
}

static bool add_to_list(struct cq* cq, const struct completion_entry* entry, bool solicited) {
  if (READ_ONCE(cq->count) >= cq->ib.cqe) return false;
  struct listed_completion* listed = kmalloc(sizeof(*listed), GFP_NOIO | __GFP_NOFAIL);
  *listed = (struct listed_completion){.wc = entry->wc, .freed_slots = entry->freed_slots};
  listed->wc.port_num = 1;
  spin_lock_irq(&cq->lock);
  list_add_tail(&listed->node, &cq->entries);
  cq->count++;
  bool notifies = cq->armed & IB_CQ_NEXT_COMP || (cq->armed && solicited);
  if (notifies) cq->armed = 0;
  spin_unlock_irq(&cq->lock);
  if (notifies) cq_notify(cq);
  return true;
}

void cq_add(struct cq* cq, const struct completion_entry* entry) {
  bool solicited = entry->solicited || entry->wc.status != IB_WC_SUCCESS;
  if (cq->overrun) return;
  if (cq->ring ? cq_ring_add(cq, entry, solicited) : add_to_list(cq, entry, solicited)) return;
  cq->overrun = true;
  report_violation(cq->ib.device, "QP %u overran a CQ of %d entries", entry->wc.qp->qp_num,
                   cq->ib.cqe);
  struct ib_event event = {
      .device = cq->ib.device, .element.cq = &cq->ib, .event = IB_EVENT_CQ_ERR};
  if (cq->ib.event_handler) cq->ib.event_handler(&event, cq->ib.cq_context);
}

// A QP's completions go when it is reset or destroyed, as in mlx5_ib's __mlx5_ib_cq_clean.
void cq_purge(struct cq* cq, const struct qp* qp) {
  struct listed_completion *listed, *next;
  spin_lock_irq(&cq->lock);
  list_for_each_entry_safe (listed, next, &cq->entries, node) {
    if (listed->wc.qp != &qp->ib) continue;
    list_del(&listed->node);
    kfree(listed);
    cq->count--;
  }
  spin_unlock_irq(&cq->lock);
}

static void free_send_slots(struct posted_list* sends, u32 count) {
  spin_lock(&sends->lock);
  sends->used -= count;
  spin_unlock(&sends->lock);
}

static int poll_cq(struct ib_cq* ib, int limit, struct ib_wc* wc) {
  struct cq* cq = to_cq(ib);
  unsigned long flags;
  int polled = 0;
  spin_lock_irqsave(&cq->lock, flags);
  for (; polled < limit && cq->count > 0; polled++, cq->count--) {
    struct listed_completion* listed =
        list_first_entry(&cq->entries, struct listed_completion, node);
    wc[polled] = listed->wc;
    if (listed->freed_slots > 0) free_send_slots(&to_qp(listed->wc.qp)->sends, listed->freed_slots);
    list_del(&listed->node);
    kfree(listed);
  }
  spin_unlock_irqrestore(&cq->lock, flags);
  return polled;
}

static int req_notify_cq(struct ib_cq* ib, enum ib_cq_notify_flags request) {
  struct cq* cq = to_cq(ib);
  unsigned long flags;
  spin_lock_irqsave(&cq->lock, flags);
  cq->armed |= request & IB_CQ_SOLICITED_MASK;
  bool has_missed = request & IB_CQ_REPORT_MISSED_EVENTS && cq->count > 0;
  spin_unlock_irqrestore(&cq->lock, flags);
  return has_missed;
}

static int create_cq(struct ib_cq* ib, const struct ib_cq_init_attr* attr,
                     create_cq_request* request) {
  struct cq* cq = to_cq(ib);
  if (attr->cqe > MAX_CQ_DEPTH) return -EINVAL;
  spin_lock_init(&cq->lock);
  INIT_LIST_HEAD(&cq->entries);
  ib->cqe = attr->cqe;
  if (uses_rings(ib->device, udata_of(request))) {
    return cq_ring_create(cq, attr->flags, udata_of(request));
  }
  return attr->flags ? -EOPNOTSUPP : 0;
}

static int resize_cq(struct ib_cq* ib, int depth, struct ib_udata* udata) {
  struct cq* cq = to_cq(ib);
  if (depth < 1 || depth > MAX_CQ_DEPTH) return -EINVAL;
  if (cq->ring) return cq_ring_resize(cq, depth, udata);
  engine_lock();
  bool fits = READ_ONCE(cq->count) <= depth;
  if (fits) ib->cqe = depth;
  engine_unlock();
  return fits ? 0 : -EINVAL;
}

// The list is empty by now, because a CQ outlives its QPs.
static int destroy_cq(struct ib_cq* ib, struct ib_udata* udata) {
  if (to_cq(ib)->ring) cq_ring_destroy(to_cq(ib));
  return 0;
}

const struct ib_device_ops cq_ops = {
    .create_cq = create_cq,
    .destroy_cq = destroy_cq,
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
    .resize_cq = resize_cq,
    INIT_RDMA_OBJ_SIZE(ib_cq, cq, ib),
};
