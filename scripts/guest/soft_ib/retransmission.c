// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// A reliable requester's reaction to responses, and to the lack of them. It recovers from loss by
// sending everything again from the first PSN that is not acknowledged.
#include "queues.h"

enum {
  RNR_RETRY_FOR_EVER = 7,
  // A guest can go without CPU time for longer than the timeouts that programs choose. With 0.54 s
  // as the least, seven retries last 4.3 s.
  LEAST_ACK_TIMEOUT = 17,
};

static void set_timer(struct qp* qp, int timer, unsigned long duration) {
  qp->requester.timer = timer;
  qp->requester.deadline = jiffies + duration;
  engine_schedule_at(&qp->work, qp->requester.deadline);
}

void retransmission_start_timer(struct qp* qp) {
  u8 exponent = max_t(u8, qp->attr.timeout, LEAST_ACK_TIMEOUT);
  // A timeout of 0 means none at all.
  if (qp->attr.timeout != 0) set_timer(qp, TIMER_ACK, nsecs_to_jiffies(4096ULL << exponent));
}

static u32 rnr_microseconds(u32 code) {
  if (code == 0) return 655360;
  if (code == 1) return 10;
  return (code % 2 == 0 ? 10 : 15) << (code / 2);
}

static struct wqe* oldest_request(struct qp* qp) {
  return list_first_entry_or_null(&qp->requester.in_flight, struct wqe, node);
}

static void fail_oldest_request(struct qp* qp, enum ib_wc_status status) {
  oldest_request(qp)->status = status;
  requester_complete_acknowledged(qp);
}

static void retry(struct qp* qp, enum hw_counter cause) {
  struct requester* requester = &qp->requester;
  adapter_of(qp)->hw_counters[cause]++;
  if (requester->retries++ == qp->attr.retry_cnt) {
    return fail_oldest_request(qp, IB_WC_RETRY_EXC_ERR);
  }
  requester->next_psn = requester->unacked_psn;
  requester->has_rewound = true;
  requester->timer = TIMER_OFF;
}

// One loss shows in many responses, and only the first of them may use up a retry.
static void retry_once(struct qp* qp, enum hw_counter cause) {
  if (!qp->requester.has_rewound) retry(qp, cause);
}

void retransmission_check_timer(struct qp* qp) {
  struct requester* requester = &qp->requester;
  if (requester->timer == TIMER_OFF) return;
  if (time_before(jiffies, requester->deadline)) {
    engine_schedule_at(&qp->work, requester->deadline);
  } else if (requester->timer == TIMER_ACK) {
    retry(qp, COUNTER_LOCAL_ACK_TIMEOUT_ERR);
  } else {
    requester->timer = TIMER_OFF;
  }
}

static void advance_to(struct qp* qp, u32 psn) {
  struct requester* requester = &qp->requester;
  if (psn == requester->unacked_psn) return;
  requester->unacked_psn = psn;
  if (psn_distance(psn, requester->next_psn) > 0) requester->next_psn = psn;
  requester->retries = requester->rnr_retries = 0;
  requester->has_rewound = false;
  requester->timer = TIMER_OFF;
  if (requester->next_psn != psn) retransmission_start_timer(qp);
  requester_complete_acknowledged(qp);
}

// Any response acknowledges the PSNs before its own. Returns false if a read or an atomic among
// them still lacks its data, which must then have been lost.
static bool acknowledge_before(struct qp* qp, u32 psn) {
  const struct wqe* wqe;
  list_for_each_entry (wqe, &qp->requester.in_flight, node) {
    if (psn_distance(wqe->first_psn, psn) >= 0) break;
    if (!opcode_returns_data(wqe->opcode)) continue;
    if (psn_distance(wqe->first_psn, qp->requester.unacked_psn) > 0) advance_to(qp, wqe->first_psn);
    return qp->requester.unacked_psn == psn;
  }
  advance_to(qp, psn);
  return true;
}

static void receive_response_data(struct qp* qp, const struct packet* packet) {
  const struct wqe* wqe = oldest_request(qp);
  u32 offset = psn_distance(packet->psn, wqe->first_psn) * qp_mtu(qp);
  if (!opcode_returns_data(wqe->opcode) ||
      packet->length != min_t(u32, wqe->length - offset, qp_mtu(qp))) {
    return fail_oldest_request(qp, IB_WC_BAD_RESP_ERR);
  }
  struct buffer buffer = wqe_buffer(wqe, qp->ib.pd, IB_ACCESS_LOCAL_WRITE);
  if (!buffer_write(buffer, offset, packet->payload, packet->length)) {
    return fail_oldest_request(qp, IB_WC_LOC_PROT_ERR);
  }
  advance_to(qp, psn_add(packet->psn, 1));
}

static void receive_rnr_nak(struct qp* qp, const struct packet* packet) {
  struct requester* requester = &qp->requester;
  if (requester->timer == TIMER_RNR) return;
  adapter_of(qp)->hw_counters[COUNTER_RNR_NAK_RETRY_ERR]++;
  if (qp->attr.rnr_retry != RNR_RETRY_FOR_EVER && requester->rnr_retries++ == qp->attr.rnr_retry) {
    return fail_oldest_request(qp, IB_WC_RNR_RETRY_EXC_ERR);
  }
  requester->next_psn = requester->unacked_psn;
  requester->retries = 0;
  requester->has_rewound = true;
  set_timer(qp, TIMER_RNR, usecs_to_jiffies(rnr_microseconds(packet->rnr_timer)));
}

static void react_to_response(struct qp* qp, const struct packet* packet) {
  switch (packet->opcode) {
    case PACKET_READ_RESPONSE:
    case PACKET_ATOMIC_RESPONSE: return receive_response_data(qp, packet);
    case PACKET_RNR_NAK: return receive_rnr_nak(qp, packet);
    case PACKET_SEQUENCE_NAK: return retry_once(qp, COUNTER_PACKET_SEQ_ERR);
    case PACKET_FATAL_NAK: return fail_oldest_request(qp, packet->fatal_status);
    default: return;
  }
}

void requester_receive(struct qp* qp, const struct packet* packet) {
  const struct requester* requester = &qp->requester;
  if (qp->attr.qp_state != IB_QPS_RTS || psn_distance(packet->psn, requester->unacked_psn) < 0 ||
      psn_distance(packet->psn, requester->end_psn) > 0) {
    return;
  }
  bool nothing_lost = acknowledge_before(qp, packet->psn);
  // Completing the acknowledged requests may have emptied the queue, or reached one that fails.
  if (oldest_request(qp)) {
    if (nothing_lost) {
      react_to_response(qp, packet);
    } else {
      retry_once(qp, COUNTER_IMPLIED_NAK_SEQ_ERR);
    }
  }
  engine_schedule(&qp->work);
}
