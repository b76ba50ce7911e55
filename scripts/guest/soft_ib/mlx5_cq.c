// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// A ConnectX's completion rings, and the way in which they are armed.
#include <linux/mlx5/cq.h>

#include "mlx5.h"

enum {
  CONSUMED_WORD = 0,
  ARMING_WORD = 1,
  CQ_INDEX_MASK = 0xffffff,
  ARM_SEQUENCE_SHIFT = 28,
  CQE_HAS_GRH = 1 << 28,
  CQE_HOLDS_32_BYTES = 4,
  CQE_HOLDS_64_BYTES = 8,
};

// A request to arm can be all zeros, so the card marks the word of one that it has taken.
#define NO_ARM_REQUEST cpu_to_be32(U32_MAX)

static __be32* record_word(const struct cq_ring* ring, int word) {
  return (__be32*)ring->record.start + word;
}

static u32 unconsumed_entries(const struct cq_ring* ring) {
  return (ring->produced - read_record(record_word(ring, CONSUMED_WORD))) & CQ_INDEX_MASK;
}

static void* next_entry(const struct cq_ring* ring) {
  return ring->buffer.start + (size_t)(ring->produced & ring->cq->ib.cqe) * ring->entry_size;
}

// In an entry of 128 bytes, the fields are in the second half.
static struct mlx5_cqe64* next_cqe(const struct cq_ring* ring) {
  return next_entry(ring) + ring->entry_size - sizeof(struct mlx5_cqe64);
}

// The owner bit changes each time round the ring, and is written last.
static void publish_cqe(struct cq_ring* ring, u8 opcode, u8 format) {
  bool owner = ring->produced & (ring->cq->ib.cqe + 1);
  smp_store_release(&next_cqe(ring)->op_own, opcode << 4 | format | owner);
  ring->produced++;
}

static u8 syndrome_of(enum ib_wc_status status) {
  switch (status) {
    case IB_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IB_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IB_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IB_WC_BAD_RESP_ERR: return MLX5_CQE_SYNDROME_BAD_RESP_ERR;
    case IB_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IB_WC_REM_ACCESS_ERR: return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    case IB_WC_REM_OP_ERR: return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    case IB_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IB_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    default: return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
  }
}

static u8 cqe_opcode_of(const struct completion_entry* entry) {
  const struct ib_wc* wc = &entry->wc;
  if (wc->status != IB_WC_SUCCESS) return entry->is_send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR;
  if (entry->is_send) return MLX5_CQE_REQ;
  if (wc->opcode == IB_WC_RECV_RDMA_WITH_IMM) return MLX5_CQE_RESP_WR_IMM;
  if (wc->wc_flags & IB_WC_WITH_IMM) return MLX5_CQE_RESP_SEND_IMM;
  return wc->wc_flags & IB_WC_WITH_INVALIDATE ? MLX5_CQE_RESP_SEND_INV : MLX5_CQE_RESP_SEND;
}

static void describe_receive(struct mlx5_cqe64* cqe, const struct ib_wc* wc) {
  cqe->ml_path = wc->dlid_path_bits;
  cqe->slid = cpu_to_be16(wc->slid);
  cqe->flags_rqpn =
      cpu_to_be32(wc->src_qp | wc->sl << 24 | (wc->wc_flags & IB_WC_GRH ? CQE_HAS_GRH : 0));
  if (wc->wc_flags & IB_WC_WITH_IMM) {
    cqe->immediate = wc->ex.imm_data;
  } else if (wc->wc_flags & IB_WC_WITH_INVALIDATE) {
    cqe->inval_rkey = cpu_to_be32(wc->ex.invalidate_rkey);
  } else {
    cqe->pkey = cpu_to_be32(wc->pkey_index);
  }
}

static void write_cqe(struct cq_ring* ring, const struct completion_entry* entry) {
  const struct ib_wc* wc = &entry->wc;
  struct mlx5_cqe64 cqe = {
      .srqn = cpu_to_be32(entry->user_index),
      .sop_drop_qpn = cpu_to_be32(entry->mlx5_opcode << 24 | wc->qp->qp_num),
      .wqe_counter = cpu_to_be16(wc->wr_id),
  };
  if (wc->status != IB_WC_SUCCESS) {
    ((struct mlx5_err_cqe*)&cqe)->syndrome = syndrome_of(wc->status);
  } else {
    cqe.byte_cnt = cpu_to_be32(wc->byte_len);
    if (!entry->is_send) describe_receive(&cqe, wc);
  }
  memcpy(next_cqe(ring), &cqe, offsetof(struct mlx5_cqe64, op_own));
  u8 format = 0;
  if (entry->payload) {
    memcpy(next_entry(ring), entry->payload, wc->byte_len);
    format = ring->entry_size == sizeof(cqe) ? CQE_HOLDS_32_BYTES : CQE_HOLDS_64_BYTES;
  }
  publish_cqe(ring, cqe_opcode_of(entry), format);
}

static void raise_completion_event(struct cq_ring* ring) {
  ring->armed = 0;
  ring->reported_end = ring->produced;
  ring->answered_sequence = ring->armed_sequence;
  cq_notify(ring->cq);
}

bool cq_ring_add(struct cq* cq, const struct completion_entry* entry, bool solicited) {
  struct cq_ring* ring = cq->ring;
  if (!ring->ignores_overrun && unconsumed_entries(ring) > cq->ib.cqe) return false;
  write_cqe(ring, entry);
  if (solicited) ring->solicited_end = ring->produced;
  if (ring->armed & IB_CQ_NEXT_COMP || (ring->armed && solicited)) raise_completion_event(ring);
  return true;
}

bool cq_ring_has_arm_request(const struct cq_ring* ring) {
  return READ_ONCE(*record_word(ring, ARMING_WORD)) != NO_ARM_REQUEST;
}

// A request carries the program's consumer index, as libmlx5's mlx5_arm_cq shows. An entry beyond
// that index raises the event at once, even if it was there before the request, unless an earlier
// event has reported it. Mellanox's programmer's manual counts only CQEs "posted after the
// reporting of a completion event", and perftest, which arms before it polls, depends on that.
void cq_ring_take_arm_request(struct cq_ring* ring) {
  if (!cq_ring_has_arm_request(ring)) return;
  u32 request = be32_to_cpu(xchg(record_word(ring, ARMING_WORD), NO_ARM_REQUEST));
  u8 sequence = request >> ARM_SEQUENCE_SHIFT & 3;
  // The program counts the events that it has read. It has yet to read the one for this number.
  if (sequence == ring->answered_sequence) return;
  ring->armed_sequence = sequence;
  ring->armed |= request & MLX5_CQ_DB_REQ_NOT_SOL ? IB_CQ_SOLICITED : IB_CQ_NEXT_COMP;
  u32 unseen =
      min_t(u32, (ring->produced - request) & CQ_INDEX_MASK, ring->produced - ring->reported_end);
  u32 since_solicited = ring->produced - ring->solicited_end;
  if (unseen > (ring->armed & IB_CQ_NEXT_COMP ? 0 : since_solicited)) raise_completion_event(ring);
}

// As in mlx5_ib_create_cq, the ring is a power of two with at least one entry to spare.
static u32 ring_entries_for(int depth) { return roundup_pow_of_two(depth + 1); }

static void free_cq_ring(struct cq_ring* ring) {
  unpin_memory(&ring->buffer);
  unpin_memory(&ring->record);
  kfree(ring);
}

static int set_up_cq_ring(struct cq_ring* ring, struct ib_udata* udata) {
  static atomic_t last_number;
  struct ib_cq* cq = &ring->cq->ib;
  struct mlx5_ib_create_cq command;
  int error = read_command(udata, &command, sizeof(command));
  if (error) return error;
  if (command.cqe_comp_en || command.flags) return -EOPNOTSUPP;
  if (command.cqe_size != 64 && command.cqe_size != 128) return -EINVAL;
  ring->entry_size = command.cqe_size;
  cq->cqe = ring_entries_for(cq->cqe) - 1;
  error = pin_memory(&ring->buffer, cq->device, command.buf_addr,
                     (size_t)(cq->cqe + 1) * ring->entry_size);
  if (!error) error = pin_memory(&ring->record, cq->device, command.db_addr, 2 * sizeof(__be32));
  if (error) return error;
  *record_word(ring, ARMING_WORD) = NO_ARM_REQUEST;
  // The number is part of the doorbell, and keeps that from being 0.
  struct mlx5_ib_create_cq_resp response = {.cqn = atomic_inc_return(&last_number)};
  return write_response(udata, &response, sizeof(response));
}

int cq_ring_create(struct cq* cq, u32 flags, struct ib_udata* udata) {
  struct doorbell_page* first_page = xa_load(&context_of(udata)->pages, 0);
  if (flags & ~IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) return -EOPNOTSUPP;
  if (!first_page) return -EINVAL;
  struct cq_ring* ring = kmalloc(sizeof(*ring), GFP_KERNEL);
  if (!ring) return -ENOMEM;
  *ring = (struct cq_ring){.cq = cq,
                           .ignores_overrun = flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
                           .answered_sequence = -1,
                           .doorbell = &first_page->arm};
  int error = set_up_cq_ring(ring, udata);
  if (error) {
    free_cq_ring(ring);
    return error;
  }
  engine_lock();
  cq->ring = ring;
  list_add_tail(&ring->doorbell_node, &ring->doorbell->users);
  engine_unlock();
  return 0;
}

// The card ends the old ring with a marker. libmlx5 then moves the entries before it to the new
// one.
int cq_ring_resize(struct cq* cq, int depth, struct ib_udata* udata) {
  struct cq_ring* ring = cq->ring;
  struct mlx5_ib_resize_cq command;
  struct pinned other;
  u32 entries = ring_entries_for(depth);
  int error = read_command(udata, &command, sizeof(command));
  if (error) return error;
  error = pin_memory(&other, cq->ib.device, command.buf_addr, (size_t)entries * ring->entry_size);
  if (error) return error;
  engine_lock();
  bool fits = unconsumed_entries(ring) <= min_t(u32, cq->ib.cqe, entries - 1);
  if (fits) {
    publish_cqe(ring, MLX5_CQE_RESIZE_CQ, 0);
    swap(ring->buffer, other);
    cq->ib.cqe = entries - 1;
  }
  engine_unlock();
  unpin_memory(&other);
  return fits ? 0 : -EINVAL;
}

void cq_ring_destroy(struct cq* cq) {
  engine_lock();
  list_del(&cq->ring->doorbell_node);
  engine_unlock();
  free_cq_ring(cq->ring);
}
