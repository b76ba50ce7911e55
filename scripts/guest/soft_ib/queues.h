// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Work requests, the queues that hold them, and the transports that carry them out. Unless a
// comment says otherwise, the functions need the engine's lock.
#pragma once

#include "adapter.h"
#include "memory.h"

// A request that does nothing but complete. Only a ConnectX's rings have it.
#define WR_NOP IB_WR_RESERVED1

// The card's own copy of a send or a receive request.
struct wqe {
  struct list_head node;
  // For an entry of a ring, this is its position there.
  u64 id;
  enum ib_wr_opcode opcode;
  int flags;
  // The request fails with this status when all before it have completed.
  enum ib_wc_status status;
  u64 length;
  union {
    __be32 immediate;
    u32 invalidate_rkey;
  };
  union {
    struct {
      u64 address;
      u32 rkey;
      u32 xrc_srqn;
      u64 compare_add;
      u64 swap;
    } remote;
    struct {
      struct rdma_ah_attr path;
      u32 qpn;
      u32 qkey;
      u16 pkey_index;
    } datagram;
    struct {
      u64 iova;
      u64 length;
      u32 key;
      int access;
    } registration;
  };
  u32 first_psn;
  u32 packet_count;
  u8 mlx5_opcode;
  u16 ring_end;
  // The payload is the inline data, followed by what the entries name.
  u8* inline_data;
  u32 inline_length;
  u32 sge_count;
  struct ib_sge sge[];
};

// Requests that came through ib_post_send or ib_post_recv. Posting cannot sleep, hence the lock.
struct posted_list {
  spinlock_t lock;
  struct list_head wqes;
  u32 used;
  u32 depth;
  u32 max_sge;
};

struct completion_entry {
  struct ib_wc wc;
  bool is_send;
  bool solicited;
  // How many slots of the send queue become free when the entry is polled.
  u32 freed_slots;
  // These are for rings only. The payload is set if the entry itself is to hold the message.
  u32 user_index;
  u8 mlx5_opcode;
  const void* payload;
};

struct cq {
  struct ib_cq ib;
  struct cq_ring* ring;
  bool overrun;
  // The lock guards the fields below it.
  spinlock_t lock;
  struct list_head entries;
  u32 count;
  enum ib_cq_notify_flags armed;
};

// It takes its requests from the ring if it has one, and otherwise from the list.
struct receive_queue {
  struct posted_list posted;
  struct receive_ring* ring;
};

struct srq {
  struct ib_srq ib;
  struct receive_queue queue;
  u32 number;
  u32 limit;
};

struct requester {
  // The requests that have begun and not completed, in order.
  struct list_head in_flight;
  // A request that has been fetched, but must wait for earlier reads.
  struct wqe* waiting;
  // In this order: the first PSN that is not acknowledged, the next to be sent, and the first that
  // no request has been given yet.
  u32 unacked_psn;
  u32 next_psn;
  u32 end_psn;
  u32 reads_in_flight;
  u32 unsignalled;
  u8 retries;
  u8 rnr_retries;
  bool has_rewound;
  enum { TIMER_OFF, TIMER_ACK, TIMER_RNR } timer;
  unsigned long deadline;
};

struct responder {
  u32 expected_psn;
  bool ack_due;
  // After one NAK, packets that are out of order are dropped in silence.
  bool nak_sent;
  bool has_reported_traffic;
  // The message that is arriving: its opcode, how much of it has come, and its receive.
  bool in_message;
  enum packet_opcode opcode;
  u32 offset;
  struct wqe* receive;
  u32 xrc_srqn;
  // A repeated atomic must get its first result again, without being carried out twice.
  struct {
    u32 psn;
    u64 value;
  } atomic_results[MAX_RD_ATOMIC];
  u32 atomic_count;
};

struct qp {
  struct ib_qp ib;
  struct ib_qp_attr attr;
  bool signals_all;
  bool blocks_own_multicast;
  struct posted_list sends;
  struct receive_queue receives;
  struct qp_rings* rings;
  struct requester requester;
  struct responder responder;
  struct engine_work work;
};

struct address_handle {
  struct ib_ah ib;
  struct rdma_ah_attr path;
};

static inline struct cq* to_cq(struct ib_cq* cq) { return container_of(cq, struct cq, ib); }
static inline struct qp* to_qp(struct ib_qp* qp) { return container_of(qp, struct qp, ib); }
static inline struct srq* to_srq(struct ib_srq* srq) { return container_of(srq, struct srq, ib); }
static inline struct address_handle* to_address_handle(struct ib_ah* ah) {
  return container_of(ah, struct address_handle, ib);
}
static inline struct adapter* adapter_of(const struct qp* qp) { return to_adapter(qp->ib.device); }

static inline bool qp_is_datagram(const struct qp* qp) {
  return qp->ib.qp_type == IB_QPT_UD || qp->ib.qp_type == IB_QPT_GSI ||
         qp->ib.qp_type == IB_QPT_SMI;
}
static inline bool qp_is_reliable(const struct qp* qp) {
  return !qp_is_datagram(qp) && qp->ib.qp_type != IB_QPT_UC;
}
static inline bool qp_can_receive(const struct qp* qp) {
  return qp->attr.qp_state >= IB_QPS_RTR && qp->attr.qp_state != IB_QPS_ERR;
}
static inline u32 qp_mtu(const struct qp* qp) {
  return ib_mtu_enum_to_int(qp_is_datagram(qp) ? port_mtu(&adapter_of(qp)->port)
                                               : qp->attr.path_mtu);
}

static inline bool opcode_is_send(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_SEND || opcode == IB_WR_SEND_WITH_IMM || opcode == IB_WR_SEND_WITH_INV;
}
static inline bool opcode_is_write(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_RDMA_WRITE || opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}
static inline bool opcode_is_atomic(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_ATOMIC_CMP_AND_SWP || opcode == IB_WR_ATOMIC_FETCH_AND_ADD;
}
static inline bool opcode_returns_data(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_RDMA_READ || opcode_is_atomic(opcode);
}
static inline bool opcode_is_local(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_REG_MR || opcode == IB_WR_LOCAL_INV || opcode == WR_NOP;
}

static inline struct buffer wqe_buffer(const struct wqe* wqe, struct ib_pd* pd, int access) {
  return (struct buffer){pd, wqe->sge, wqe->sge_count, access};
}

// cq.c
extern const struct ib_device_ops cq_ops;
void cq_add(struct cq* cq, const struct completion_entry* entry);
void cq_notify(struct cq* cq);
void cq_purge(struct cq* cq, const struct qp* qp);

// qp.c
extern const struct ib_device_ops qp_ops;
void qp_raise_event(struct qp* qp, enum ib_event_type type);
void qp_enter_error(struct qp* qp);
int qp_remote_access(const struct qp* qp);
bool qp_supports(const struct qp* qp, enum ib_wr_opcode opcode);
// Returns a packet for the peer of a connected QP.
struct sk_buff* qp_make_packet(const struct qp* qp, enum packet_opcode opcode, u32 psn, u32 length);

// srq.c
extern const struct ib_device_ops srq_ops;
struct wqe* srq_fetch(struct srq* srq);

// work_queue.c. The functions that fetch return NULL if the queue is empty, and those that complete
// a request free it.
extern const struct ib_device_ops work_queue_ops;
struct wqe* wqe_alloc(u32 max_sge, u32 max_inline, gfp_t flags);
void wqe_add_sge(struct wqe* wqe, struct ib_sge sge);
void wqe_free_all(struct list_head* wqes);
bool wqe_read_payload(const struct wqe* wqe, struct ib_pd* pd, u32 offset, void* data, u32 length);
void posted_list_init(struct posted_list* list, u32 depth, u32 max_sge);
void posted_list_clear(struct posted_list* list);
struct wqe* send_queue_fetch(struct qp* qp);
void send_queue_complete(struct qp* qp, struct wqe* wqe, enum ib_wc_status status);
struct wqe* receive_queue_fetch(struct receive_queue* queue);
u32 receive_queue_length(struct receive_queue* queue);
// `srq` is the one from which the request came, if any.
void receive_queue_complete(struct qp* qp, struct srq* srq, struct wqe* wqe,
                            struct completion_entry entry);

// requester.c
void requester_start(struct qp* qp, u32 psn);
void requester_run(struct qp* qp);
void requester_flush(struct qp* qp);
void requester_reset(struct qp* qp);
void requester_complete_acknowledged(struct qp* qp);

// retransmission.c
void requester_receive(struct qp* qp, const struct packet* packet);
void retransmission_start_timer(struct qp* qp);
void retransmission_check_timer(struct qp* qp);

// responder.c
void responder_receive(struct qp* qp, const struct packet* packet);
void responder_send_due_ack(struct qp* qp);
void responder_flush(struct qp* qp);
void responder_reset(struct qp* qp);

// datagram.c
extern const struct ib_device_ops datagram_ops;
struct sk_buff* datagram_make_packet(const struct qp* qp, const struct wqe* wqe);
void datagram_receive(struct qp* qp, const struct packet* packet);
void datagram_receive_multicast(struct adapter* adapter, const struct packet* packet);
void datagram_leave_groups(struct qp* qp);
