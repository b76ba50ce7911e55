// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// The sending half of a QP: it turns requests into packets, and completes them in order.
#include "queues.h"

enum {
  // Cables have no flow control of their own, so a QP limits what it has on the way.
  WINDOW_PACKETS = 64,
  // A long write asks for an acknowledgement, and a long read for responses, in such bursts.
  BURST_PACKETS = 16,
};

void requester_start(struct qp* qp, u32 psn) {
  qp->requester.unacked_psn = qp->requester.next_psn = qp->requester.end_psn = psn;
}

void requester_reset(struct qp* qp) {
  wqe_free_all(&qp->requester.in_flight);
  kfree(qp->requester.waiting);
  qp->requester = (struct requester){};
  INIT_LIST_HEAD(&qp->requester.in_flight);
}

static void complete_in_flight(struct qp* qp, struct wqe* wqe, enum ib_wc_status status) {
  list_del(&wqe->node);
  if (opcode_returns_data(wqe->opcode)) qp->requester.reads_in_flight--;
  send_queue_complete(qp, wqe, status);
}

void requester_flush(struct qp* qp) {
  struct requester* requester = &qp->requester;
  struct wqe *wqe, *next;
  list_for_each_entry_safe (wqe, next, &requester->in_flight, node) {
    complete_in_flight(qp, wqe, IB_WC_WR_FLUSH_ERR);
  }
  if (requester->waiting) send_queue_complete(qp, requester->waiting, IB_WC_WR_FLUSH_ERR);
  requester->waiting = NULL;
  while ((wqe = send_queue_fetch(qp))) send_queue_complete(qp, wqe, IB_WC_WR_FLUSH_ERR);
  requester_start(qp, requester->end_psn);
  requester->timer = TIMER_OFF;
}

// A failed send ends a reliable connection. Other QPs go on receiving, in the state SQE.
static void fail_send_queue(struct qp* qp) {
  if (qp_is_reliable(qp)) return qp_enter_error(qp);
  WRITE_ONCE(qp->attr.qp_state, IB_QPS_SQE);
  requester_flush(qp);
}

void requester_complete_acknowledged(struct qp* qp) {
  struct wqe *wqe, *next;
  list_for_each_entry_safe (wqe, next, &qp->requester.in_flight, node) {
    if (wqe->status != IB_WC_SUCCESS) {
      complete_in_flight(qp, wqe, wqe->status);
      return fail_send_queue(qp);
    }
    if (psn_distance(qp->requester.unacked_psn, wqe->first_psn + wqe->packet_count) < 0) return;
    complete_in_flight(qp, wqe, IB_WC_SUCCESS);
  }
}

static enum ib_wc_status run_local_request(struct qp* qp, const struct wqe* wqe) {
  bool succeeded = true;
  if (wqe->opcode == IB_WR_LOCAL_INV) {
    succeeded = memory_invalidate(qp->ib.pd, wqe->invalidate_rkey);
  } else if (wqe->opcode == IB_WR_REG_MR) {
    succeeded = memory_fast_register(qp->ib.pd, wqe->registration.key, wqe->registration.iova,
                                     wqe->registration.length, wqe->registration.access);
  }
  return succeeded ? IB_WC_SUCCESS : IB_WC_MW_BIND_ERR;
}

static enum ib_wc_status check_request(const struct qp* qp, const struct wqe* wqe) {
  int access = opcode_returns_data(wqe->opcode) ? IB_ACCESS_LOCAL_WRITE : 0;
  if (wqe->length > (qp_is_datagram(qp) ? qp_mtu(qp) : MAX_MESSAGE_SIZE)) return IB_WC_LOC_LEN_ERR;
  if (opcode_is_atomic(wqe->opcode) && wqe->length != sizeof(u64)) return IB_WC_LOC_LEN_ERR;
  return buffer_is_valid(wqe_buffer(wqe, qp->ib.pd, access)) ? IB_WC_SUCCESS : IB_WC_LOC_PROT_ERR;
}

static void begin_request(struct qp* qp, struct wqe* wqe) {
  struct requester* requester = &qp->requester;
  bool is_local = opcode_is_local(wqe->opcode);
  if (wqe->status == IB_WC_SUCCESS) {
    wqe->status = is_local ? run_local_request(qp, wqe) : check_request(qp, wqe);
  }
  if (wqe->status != IB_WC_SUCCESS) {
    // A PSN that is never sent keeps the requests behind this one from beginning.
    wqe->packet_count = 1;
  } else if (!is_local) {
    wqe->packet_count = DIV_ROUND_UP(wqe->length, qp_mtu(qp)) ?: 1;
  }
  wqe->first_psn = requester->end_psn;
  requester->end_psn = psn_add(requester->end_psn, wqe->packet_count);
  if (opcode_returns_data(wqe->opcode)) requester->reads_in_flight++;
  list_add_tail(&wqe->node, &requester->in_flight);
}

static bool must_wait_for_reads(const struct qp* qp, const struct wqe* wqe) {
  u32 reads = qp->requester.reads_in_flight;
  if (reads == 0) return false;
  // An earlier read may still need the key that is to be invalidated.
  if (wqe->flags & IB_SEND_FENCE || wqe->opcode == IB_WR_LOCAL_INV) return true;
  return opcode_returns_data(wqe->opcode) && reads >= qp->attr.max_rd_atomic;
}

// Returns the request to which the next PSN belongs, and begins new ones until there is one.
static struct wqe* next_request(struct qp* qp) {
  struct requester* requester = &qp->requester;
  while (requester->next_psn == requester->end_psn) {
    if (!requester->waiting) requester->waiting = send_queue_fetch(qp);
    if (!requester->waiting || must_wait_for_reads(qp, requester->waiting)) return NULL;
    begin_request(qp, requester->waiting);
    requester->waiting = NULL;
  }
  struct wqe* wqe;
  list_for_each_entry_reverse (wqe, &requester->in_flight, node) {
    if (psn_distance(requester->next_psn, wqe->first_psn) >= 0) return wqe;
  }
  return NULL;
}

static enum packet_opcode request_opcode(enum ib_wr_opcode opcode) {
  if (opcode_is_send(opcode)) return PACKET_SEND;
  if (opcode_is_write(opcode)) return PACKET_WRITE;
  if (opcode == IB_WR_RDMA_READ) return PACKET_READ;
  return opcode == IB_WR_ATOMIC_CMP_AND_SWP ? PACKET_COMPARE_SWAP : PACKET_FETCH_ADD;
}

static struct sk_buff* make_request_packet(const struct qp* qp, const struct wqe* wqe, u32 index) {
  u32 offset = index * qp_mtu(qp);
  u32 remaining = wqe->length - offset;
  bool returns_data = opcode_returns_data(wqe->opcode);
  struct sk_buff* skb = qp_make_packet(qp, request_opcode(wqe->opcode), qp->requester.next_psn,
                                       returns_data ? 0 : min(remaining, qp_mtu(qp)));
  struct packet* packet = packet_of(skb);
  packet->first = returns_data || index == 0;
  packet->last = returns_data || index + 1 == wqe->packet_count;
  packet->ack_requested = packet->last || (index + 1) % BURST_PACKETS == 0;
  packet->xrc_srqn = wqe->remote.xrc_srqn;
  packet->remote = (struct ib_sge){wqe->remote.address + offset, remaining, wqe->remote.rkey};
  packet->compare_add = wqe->remote.compare_add;
  packet->swap = wqe->remote.swap;
  if (wqe->opcode == IB_WR_RDMA_READ) {
    // Bursts end at fixed places, so that a repeated request never covers PSNs that are new.
    packet->read_packets = min(wqe->packet_count, round_up(index + 1, BURST_PACKETS)) - index;
  }
  return skb;
}

static void send_next_packet(struct qp* qp, struct wqe* wqe) {
  struct requester* requester = &qp->requester;
  u32 index = psn_distance(requester->next_psn, wqe->first_psn);
  struct sk_buff* skb =
      qp_is_datagram(qp) ? datagram_make_packet(qp, wqe) : make_request_packet(qp, wqe, index);
  struct packet* packet = packet_of(skb);
  if (!wqe_read_payload(wqe, qp->ib.pd, index * qp_mtu(qp), packet->payload, packet->length)) {
    wqe->status = IB_WC_LOC_PROT_ERR;
    return kfree_skb(skb);
  }
  if (packet->last && !opcode_returns_data(wqe->opcode)) {
    packet->solicited = wqe->flags & IB_SEND_SOLICITED;
    packet->has_immediate =
        wqe->opcode == IB_WR_SEND_WITH_IMM || wqe->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
    packet->invalidates = wqe->opcode == IB_WR_SEND_WITH_INV;
    packet->immediate = wqe->immediate;
  }
  requester->next_psn =
      psn_add(requester->next_psn, packet->opcode == PACKET_READ ? packet->read_packets : 1);
  adapter_transmit(adapter_of(qp), skb);
  if (!qp_is_reliable(qp)) {
    requester->unacked_psn = requester->next_psn;
  } else if (requester->timer == TIMER_OFF) {
    retransmission_start_timer(qp);
  }
}

static bool may_send(const struct qp* qp) {
  const struct requester* requester = &qp->requester;
  return qp->attr.qp_state == IB_QPS_RTS && requester->timer != TIMER_RNR &&
         psn_distance(requester->next_psn, requester->unacked_psn) < WINDOW_PACKETS;
}

void requester_run(struct qp* qp) {
  retransmission_check_timer(qp);
  for (int sent = 0; may_send(qp); sent++) {
    // No window holds back an unreliable QP, so it must let the other QPs have a turn.
    if (sent == WINDOW_PACKETS) return engine_schedule(&qp->work);
    struct wqe* wqe = next_request(qp);
    bool can_send = wqe && wqe->status == IB_WC_SUCCESS;
    if (can_send) send_next_packet(qp, wqe);
    requester_complete_acknowledged(qp);
    if (!can_send) return;
  }
}
