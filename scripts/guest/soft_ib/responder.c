// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// The receiving half of a connected QP: it carries out requests in the order of their PSNs.
#include "mlx5.h"
#include "queues.h"

// Where a request finds its receives and its memory. On an XRC target, the SRQ that it names
// provides both.
struct request_target {
  struct srq* srq;
  struct ib_pd* pd;
};

static struct request_target find_target(const struct qp* qp, u32 xrc_srqn) {
  if (qp->ib.qp_type != IB_QPT_XRC_TGT) {
    return (struct request_target){qp->ib.srq ? to_srq(qp->ib.srq) : NULL, qp->ib.pd};
  }
  struct srq* srq = xa_load(&adapter_of(qp)->srqs, xrc_srqn);
  if (!srq || srq->ib.srq_type != IB_SRQT_XRC || srq->ib.ext.xrc.xrcd != qp->ib.xrcd) {
    return (struct request_target){};
  }
  return (struct request_target){srq, srq->ib.pd};
}

static struct sk_buff* make_acknowledgement(struct qp* qp, enum packet_opcode opcode) {
  qp->responder.ack_due = false;
  return qp_make_packet(qp, opcode, qp->responder.expected_psn, 0);
}

// One acknowledgement covers all that arrived in the engine's last run of the port.
static void schedule_ack(struct qp* qp) {
  qp->responder.ack_due = qp_is_reliable(qp);
  engine_schedule(&qp->work);
}

void responder_send_due_ack(struct qp* qp) {
  if (qp->responder.ack_due) adapter_transmit(adapter_of(qp), make_acknowledgement(qp, PACKET_ACK));
}

static void send_retry_nak(struct qp* qp, enum packet_opcode opcode) {
  struct sk_buff* skb = make_acknowledgement(qp, opcode);
  packet_of(skb)->rnr_timer = qp->attr.min_rnr_timer;
  qp->responder.nak_sent = true;
  adapter_transmit(adapter_of(qp), skb);
}

static void complete_receive(struct qp* qp, struct completion_entry entry) {
  struct responder* responder = &qp->responder;
  struct request_target target = find_target(qp, responder->xrc_srqn);
  if (target.pd) {
    receive_queue_complete(qp, target.srq, responder->receive, entry);
  } else {
    kfree(responder->receive);
  }
  responder->receive = NULL;
}

static void send_fatal_nak(struct qp* qp, enum ib_wc_status requester_status) {
  if (!qp_is_reliable(qp)) return;
  struct sk_buff* skb = make_acknowledgement(qp, PACKET_FATAL_NAK);
  packet_of(skb)->fatal_status = requester_status;
  adapter_transmit(adapter_of(qp), skb);
}

// Refuses a request for which no receive is to blame. An unreliable QP only drops the message.
static bool refuse_request(struct qp* qp, enum ib_wc_status requester_status) {
  qp->responder.in_message = false;
  if (!qp_is_reliable(qp)) return false;
  send_fatal_nak(qp, requester_status);
  qp_raise_event(
      qp, requester_status == IB_WC_REM_ACCESS_ERR ? IB_EVENT_QP_ACCESS_ERR : IB_EVENT_QP_REQ_ERR);
  qp_enter_error(qp);
  return false;
}

static bool fail_receive(struct qp* qp, enum ib_wc_status status) {
  send_fatal_nak(qp, status == IB_WC_LOC_LEN_ERR ? IB_WC_REM_INV_REQ_ERR : IB_WC_REM_OP_ERR);
  complete_receive(qp, (struct completion_entry){.wc.status = status});
  qp_enter_error(qp);
  return false;
}

// An unreliable QP may still hold the receive of a message that was cut short, and uses it again.
static bool take_receive(struct qp* qp, struct request_target target, const struct packet* packet) {
  struct responder* responder = &qp->responder;
  if (responder->receive) return true;
  responder->xrc_srqn = packet->xrc_srqn;
  responder->receive = target.srq ? srq_fetch(target.srq) : receive_queue_fetch(&qp->receives);
  if (responder->receive) return true;
  adapter_of(qp)->hw_counters[COUNTER_OUT_OF_BUFFER]++;
  if (qp_is_reliable(qp)) {
    send_retry_nak(qp, PACKET_RNR_NAK);
  } else {
    responder->in_message = false;
  }
  return false;
}

static struct completion_entry describe_arrival(const struct qp* qp, const struct packet* packet) {
  return (struct completion_entry){
      .wc = {.opcode = packet->opcode == PACKET_SEND ? IB_WC_RECV : IB_WC_RECV_RDMA_WITH_IMM,
             .byte_len = qp->responder.offset + packet->length,
             .ex.imm_data = packet->immediate,
             .wc_flags = (packet->has_immediate ? IB_WC_WITH_IMM : 0) |
                         (packet->invalidates ? IB_WC_WITH_INVALIDATE : 0),
             .slid = packet->slid,
             .sl = packet->sl},
      .solicited = packet->solicited,
  };
}

// The functions that carry out a request return true if its packet has been accepted.

static bool run_send(struct qp* qp, struct request_target target, const struct packet* packet) {
  if (!take_receive(qp, target, packet)) return false;
  const struct wqe* receive = qp->responder.receive;
  u32 offset = qp->responder.offset;
  struct buffer buffer =
      wqe_buffer(receive, target.srq ? target.srq->ib.pd : target.pd, IB_ACCESS_LOCAL_WRITE);
  if (offset + packet->length > receive->length) return fail_receive(qp, IB_WC_LOC_LEN_ERR);

  bool goes_in_cqe = packet->first && packet->last && qp_scatters_to_cqe(qp, packet->length);
  if (goes_in_cqe ? !buffer_is_valid(buffer)
                  : !buffer_write(buffer, offset, packet->payload, packet->length)) {
    return fail_receive(qp, IB_WC_LOC_PROT_ERR);
  }
  if (packet->invalidates && !memory_invalidate(target.pd, packet->invalidate_rkey)) {
    return fail_receive(qp, IB_WC_LOC_PROT_ERR);
  }
  if (!packet->last) return true;
  struct completion_entry entry = describe_arrival(qp, packet);
  if (goes_in_cqe) entry.payload = packet->payload;
  complete_receive(qp, entry);
  return true;
}

static bool check_remote_access(struct qp* qp, struct buffer buffer) {
  if (!(qp_remote_access(qp) & buffer.access)) return refuse_request(qp, IB_WC_REM_INV_REQ_ERR);
  return buffer_is_valid(buffer) || refuse_request(qp, IB_WC_REM_ACCESS_ERR);
}

static bool run_write(struct qp* qp, struct request_target target, const struct packet* packet) {
  struct buffer buffer = {target.pd, &packet->remote, 1, IB_ACCESS_REMOTE_WRITE};
  if (!check_remote_access(qp, buffer)) return false;
  if (packet->has_immediate && !take_receive(qp, target, packet)) return false;
  buffer_write(buffer, 0, packet->payload, packet->length);
  if (packet->has_immediate) complete_receive(qp, describe_arrival(qp, packet));
  return true;
}

static bool run_read(struct qp* qp, struct request_target target, const struct packet* packet) {
  struct buffer buffer = {target.pd, &packet->remote, 1, IB_ACCESS_REMOTE_READ};
  if (!check_remote_access(qp, buffer)) return false;
  u32 offset = 0;
  for (u32 index = 0; index < packet->read_packets; index++) {
    u32 length = min(packet->remote.length - offset, qp_mtu(qp));
    struct sk_buff* skb =
        qp_make_packet(qp, PACKET_READ_RESPONSE, psn_add(packet->psn, index), length);
    buffer_read(buffer, offset, packet_of(skb)->payload, length);
    adapter_transmit(adapter_of(qp), skb);
    offset += length;
  }
  return true;
}

static void send_atomic_response(struct qp* qp, u32 psn, u64 value) {
  struct sk_buff* skb = qp_make_packet(qp, PACKET_ATOMIC_RESPONSE, psn, sizeof(value));
  memcpy(packet_of(skb)->payload, &value, sizeof(value));
  adapter_transmit(adapter_of(qp), skb);
}

static bool run_atomic(struct qp* qp, struct request_target target, const struct packet* packet) {
  struct responder* responder = &qp->responder;
  struct buffer buffer = {target.pd, &packet->remote, 1, IB_ACCESS_REMOTE_ATOMIC};
  if (packet->remote.addr % sizeof(u64) != 0) return refuse_request(qp, IB_WC_REM_INV_REQ_ERR);
  if (!check_remote_access(qp, buffer)) return false;
  atomic64_t* word = buffer_as_word(buffer);
  u64 before = packet->opcode == PACKET_COMPARE_SWAP
                   ? atomic64_cmpxchg(word, packet->compare_add, packet->swap)
                   : atomic64_fetch_add(packet->compare_add, word);
  u32 slot = responder->atomic_count++ % MAX_RD_ATOMIC;
  responder->atomic_results[slot].psn = packet->psn;
  responder->atomic_results[slot].value = before;
  send_atomic_response(qp, packet->psn, before);
  return true;
}

// Two ends that disagree on the MTU, or on where a message begins, fail this test.
static bool continues_message(const struct qp* qp, const struct packet* packet) {
  const struct responder* responder = &qp->responder;
  if (packet->last ? packet->length > qp_mtu(qp) : packet->length != qp_mtu(qp)) return false;
  if (packet->first) return !responder->in_message;
  return responder->in_message && packet->opcode == responder->opcode;
}

static bool run_request(struct qp* qp, const struct packet* packet) {
  struct request_target target = find_target(qp, packet->xrc_srqn);
  if (!target.pd || !continues_message(qp, packet)) {
    return refuse_request(qp, IB_WC_REM_INV_REQ_ERR);
  }
  if (packet->first) qp->responder.offset = 0;
  switch (packet->opcode) {
    case PACKET_SEND: return run_send(qp, target, packet);
    case PACKET_WRITE: return run_write(qp, target, packet);
    case PACKET_READ: return run_read(qp, target, packet);
    default: return run_atomic(qp, target, packet);
  }
}

static void answer_duplicate(struct qp* qp, const struct packet* packet) {
  const struct responder* responder = &qp->responder;
  adapter_of(qp)->hw_counters[COUNTER_DUPLICATE_REQUEST]++;
  if (packet->opcode == PACKET_SEND || packet->opcode == PACKET_WRITE) return schedule_ack(qp);
  if (packet->opcode == PACKET_READ) {
    struct request_target target = find_target(qp, packet->xrc_srqn);
    // A late copy of a read that has completed must not fail because its region is gone by now.
    struct buffer buffer = {target.pd, &packet->remote, 1, IB_ACCESS_REMOTE_READ};
    if (target.pd && buffer_is_valid(buffer)) run_read(qp, target, packet);
    return;
  }
  for (u32 slot = 0; slot < min_t(u32, responder->atomic_count, MAX_RD_ATOMIC); slot++) {
    if (responder->atomic_results[slot].psn != packet->psn) continue;
    return send_atomic_response(qp, packet->psn, responder->atomic_results[slot].value);
  }
}

// Deals with a packet that is not the next one, and returns false for it.
static bool is_in_sequence(struct qp* qp, const struct packet* packet) {
  struct responder* responder = &qp->responder;
  s32 distance = psn_distance(packet->psn, responder->expected_psn);
  if (!qp_is_reliable(qp)) {
    // An unreliable QP gives up the rest of a message, and starts again with the next.
    if (packet->first || distance != 0) responder->in_message = false;
    return packet->first || responder->in_message;
  }
  if (distance < 0) answer_duplicate(qp, packet);
  if (distance > 0 && !responder->nak_sent) {
    adapter_of(qp)->hw_counters[COUNTER_OUT_OF_SEQUENCE]++;
    send_retry_nak(qp, PACKET_SEQUENCE_NAK);
  }
  return distance == 0;
}

void responder_receive(struct qp* qp, const struct packet* packet) {
  struct responder* responder = &qp->responder;
  if (qp->attr.qp_state == IB_QPS_RTR && !responder->has_reported_traffic) {
    responder->has_reported_traffic = true;
    qp_raise_event(qp, IB_EVENT_COMM_EST);
  }
  if (!is_in_sequence(qp, packet) || !run_request(qp, packet)) return;
  responder->expected_psn =
      psn_add(packet->psn, packet->opcode == PACKET_READ ? packet->read_packets : 1);
  responder->nak_sent = false;
  responder->in_message = !packet->last;
  responder->opcode = packet->opcode;
  responder->offset += packet->length;
  // The responses to a read or an atomic are its acknowledgement.
  if (packet->ack_requested && packet->opcode <= PACKET_WRITE) schedule_ack(qp);
}

void responder_flush(struct qp* qp) {
  const struct completion_entry flushed = {.wc.status = IB_WC_WR_FLUSH_ERR};
  struct wqe* wqe;
  if (qp->responder.receive) complete_receive(qp, flushed);
  while ((wqe = receive_queue_fetch(&qp->receives))) receive_queue_complete(qp, NULL, wqe, flushed);
}

void responder_reset(struct qp* qp) {
  kfree(qp->responder.receive);
  qp->responder = (struct responder){};
}
