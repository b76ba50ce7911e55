// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Reads and checks the entries of a ConnectX's send and receive rings.
#include "mlx5.h"
#include "violation.h"

enum {
  END_OF_SCATTER_LIST_KEY = 0x100,
  // An entry gives its own size in segments, in a field of 6 bits.
  SEGMENT_COUNT_MASK = 0x3f,
  AV_HAS_GRH = 1 << 30,
};

// The segments of a send entry that have not been parsed yet.
struct segments {
  const void* next;
  const void* end;
};

// Returns NULL if the entry ends too soon.
static const void* take_segments(struct segments* segments, size_t size) {
  const void* start = segments->next;
  size = ALIGN(size, SEGMENT_SIZE);
  if (size > segments->end - start) return NULL;
  segments->next += size;
  return start;
}

// A length of 0 stands for 2 GiB.
static struct ib_sge sge_of(const struct mlx5_wqe_data_seg* segment) {
  return (struct ib_sge){be64_to_cpu(segment->addr), be32_to_cpu(segment->byte_count) ?: 1U << 31,
                         be32_to_cpu(segment->lkey)};
}

static bool translate_opcode(u8 code, enum ib_wr_opcode* opcode) {
  static const struct {
    u8 code;
    enum ib_wr_opcode opcode;
  } known[] = {
      {MLX5_OPCODE_SEND, IB_WR_SEND},
      {MLX5_OPCODE_SEND_IMM, IB_WR_SEND_WITH_IMM},
      {MLX5_OPCODE_SEND_INVAL, IB_WR_SEND_WITH_INV},
      {MLX5_OPCODE_RDMA_WRITE, IB_WR_RDMA_WRITE},
      {MLX5_OPCODE_RDMA_WRITE_IMM, IB_WR_RDMA_WRITE_WITH_IMM},
      {MLX5_OPCODE_RDMA_READ, IB_WR_RDMA_READ},
      {MLX5_OPCODE_ATOMIC_CS, IB_WR_ATOMIC_CMP_AND_SWP},
      {MLX5_OPCODE_ATOMIC_FA, IB_WR_ATOMIC_FETCH_AND_ADD},
      {MLX5_OPCODE_NOP, WR_NOP},
  };
  for (size_t index = 0; index < ARRAY_SIZE(known); index++) {
    if (known[index].code != code) continue;
    *opcode = known[index].opcode;
    return true;
  }
  return false;
}

// The functions that parse return what is wrong with the entry, or NULL.

// The short form of an address vector is its first segment, and has no room for a GID.
static const char* parse_address_vector(struct segments* segments, struct wqe* wqe) {
  const struct mlx5_av* av = take_segments(segments, SEGMENT_SIZE);
  if (!av) return "it has no address vector";
  struct rdma_ah_attr* path = &wqe->datagram.path;
  wqe->datagram.qkey = be32_to_cpu(av->key.qkey.qkey);
  wqe->datagram.qpn = be32_to_cpu(av->dqp_dct) & IB_QPN_MASK;
  path->type = RDMA_AH_ATTR_TYPE_IB;
  rdma_ah_set_dlid(path, be16_to_cpu(av->rlid));
  rdma_ah_set_path_bits(path, av->fl_mlid & 0x7f);
  rdma_ah_set_sl(path, av->stat_rate_sl & 0xf);
  if (!(be32_to_cpu(av->dqp_dct) & MLX5_EXTENDED_UD_AV)) return NULL;

  if (!take_segments(segments, sizeof(*av) - SEGMENT_SIZE))
    return "its address vector is cut short";
  u32 route = be32_to_cpu(av->grh_gid_fl);
  if (route & AV_HAS_GRH) {
    rdma_ah_set_grh(path, NULL, route & IB_GRH_FLOWLABEL_MASK, 0, av->hop_limit, av->tclass);
    rdma_ah_set_dgid_raw(path, (void*)av->rgid);
  }
  return NULL;
}

static const char* parse_remote_segments(const struct qp* qp, struct segments* segments,
                                         struct wqe* wqe) {
  if (qp->ib.qp_type == IB_QPT_XRC_INI) {
    const struct mlx5_wqe_xrc_seg* xrc = take_segments(segments, sizeof(*xrc));
    if (!xrc) return "it has no XRC segment";
    wqe->remote.xrc_srqn = be32_to_cpu(xrc->xrc_srqn);
  }
  if (opcode_is_send(wqe->opcode)) return NULL;
  const struct mlx5_wqe_raddr_seg* remote = take_segments(segments, sizeof(*remote));
  if (!remote) return "it has no remote address";
  wqe->remote.address = be64_to_cpu(remote->raddr);
  wqe->remote.rkey = be32_to_cpu(remote->rkey);
  if (!opcode_is_atomic(wqe->opcode)) return NULL;
  const struct mlx5_wqe_atomic_seg* atomic = take_segments(segments, sizeof(*atomic));
  if (!atomic) return "it has no atomic operands";
  bool swaps = wqe->opcode == IB_WR_ATOMIC_CMP_AND_SWP;
  wqe->remote.compare_add = be64_to_cpu(swaps ? atomic->compare : atomic->swap_add);
  wqe->remote.swap = be64_to_cpu(atomic->swap_add);
  return NULL;
}

// Inline data may be followed by pointers. UCX sends a header and its payload in that way.
static const char* parse_payload(struct segments* segments, struct wqe* wqe) {
  while (segments->next < segments->end) {
    u32 length = be32_to_cpup(segments->next);
    if (!(length & MLX5_INLINE_SEG)) {
      wqe_add_sge(wqe, sge_of(take_segments(segments, SEGMENT_SIZE)));
      continue;
    }
    length &= ~MLX5_INLINE_SEG;
    if (opcode_returns_data(wqe->opcode)) return "it is a read or an atomic with inline data";
    if (wqe->sge_count > 0) return "it has inline data after a pointer";
    const void* prefix = take_segments(segments, sizeof(__be32) + length);
    if (!prefix) return "its inline data runs past its end";
    memcpy(wqe->inline_data + wqe->inline_length, prefix + sizeof(__be32), length);
    wqe->inline_length += length;
    wqe->length += length;
  }
  return NULL;
}

static const char* parse_send(const struct qp* qp, struct segments segments, struct wqe* wqe) {
  const struct mlx5_wqe_ctrl_seg* control = take_segments(&segments, sizeof(*control));
  if (!control) return "its size is 0";
  u32 header = be32_to_cpu(control->opmod_idx_opcode);
  wqe->mlx5_opcode = header;
  if (header >> 8 != wqe->id) return "its index is not its position";
  if (be32_to_cpu(control->qpn_ds) >> 8 != qp->ib.qp_num) return "it names another QP";
  if (!translate_opcode(wqe->mlx5_opcode, &wqe->opcode) || !qp_supports(qp, wqe->opcode)) {
    return "its opcode is not supported on this QP";
  }
  if (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) wqe->flags |= IB_SEND_SIGNALED;
  if (control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED) wqe->flags |= IB_SEND_SOLICITED;
  if (control->fm_ce_se & MLX5_FENCE_MODE_SMALL_AND_FENCE) wqe->flags |= IB_SEND_FENCE;
  wqe->immediate = control->imm;
  if (wqe->opcode == IB_WR_SEND_WITH_INV) wqe->invalidate_rkey = be32_to_cpu(control->imm);
  if (wqe->opcode == WR_NOP) return NULL;
  const char* fault = qp_is_datagram(qp) ? parse_address_vector(&segments, wqe)
                                         : parse_remote_segments(qp, &segments, wqe);
  return fault ?: parse_payload(&segments, wqe);
}

static const void* send_block(const struct send_ring* ring, u16 position) {
  return ring->blocks + (position & (ring->count - 1)) * MLX5_SEND_WQE_BB;
}

// A block may be written again only after a completion has covered it.
static bool has_overrun(struct qp* qp) {
  struct send_ring* ring = &qp->rings->send;
  if (!ring->overrun && (u16)(ring->announced - ring->released) > ring->count) {
    ring->overrun = true;
    report_violation(qp->ib.device, "QP %u overran its send queue of %u blocks", qp->ib.qp_num,
                     ring->count);
  }
  return ring->overrun;
}

struct wqe* send_ring_fetch(struct qp* qp) {
  // The engine's lock guards this copy, in which an entry that wraps round the ring is whole.
  static u8 entry[MAX_SEND_WQE_SIZE] __aligned(8);
  struct send_ring* ring = &qp->rings->send;
  if (ring->fetched == ring->announced || has_overrun(qp)) return NULL;

  const struct mlx5_wqe_ctrl_seg* control = send_block(ring, ring->fetched);
  u32 segment_count = be32_to_cpu(READ_ONCE(control->qpn_ds)) & SEGMENT_COUNT_MASK;
  u32 size = segment_count * SEGMENT_SIZE;
  u16 blocks = DIV_ROUND_UP(size, MLX5_SEND_WQE_BB) ?: 1;
  u16 available = ring->announced - ring->fetched;
  for (u16 index = 0; index < blocks; index++) {
    memcpy(&entry[index * MLX5_SEND_WQE_BB], send_block(ring, ring->fetched + index),
           MLX5_SEND_WQE_BB);
  }
  struct wqe* wqe = wqe_alloc(segment_count, size, GFP_NOIO | __GFP_NOFAIL);
  wqe->id = ring->fetched;
  ring->fetched += min(blocks, available);
  wqe->ring_end = ring->fetched;
  const char* fault = blocks > available
                          ? "it runs past the doorbell record"
                          : parse_send(qp, (struct segments){entry, entry + size}, wqe);
  if (fault) {
    report_violation(qp->ib.device, "QP %u has a malformed work request at position %llu: %s",
                     qp->ib.qp_num, wqe->id, fault);
    wqe->status = IB_WC_LOC_QP_OP_ERR;
  }
  return wqe;
}

u32 receive_ring_length(const struct receive_ring* ring) {
  return (u16)(read_record(ring->record) - ring->fetched);
}

struct wqe* receive_ring_fetch(struct receive_ring* ring) {
  u32 length = receive_ring_length(ring);
  if (length == 0) return NULL;
  if (length > ring->count) {
    report_violation(ring->device, "%u receives overran a queue of %u", length, ring->count);
    ring->fetched += length;
    return NULL;
  }
  u16 index = (ring->is_linked ? ring->next_index : ring->fetched) & (ring->count - 1);
  const void* entry = ring->entries + index * ring->stride;
  struct segments segments = {entry, entry + ring->stride};
  struct wqe* wqe = wqe_alloc(ring->stride / SEGMENT_SIZE, 0, GFP_NOIO | __GFP_NOFAIL);
  wqe->id = ring->is_linked ? index : ring->fetched;
  ring->fetched++;
  if (ring->is_linked) {
    const struct mlx5_wqe_srq_next_seg* link = take_segments(&segments, sizeof(*link));
    ring->next_index = be16_to_cpu(link->next_wqe_index);
  }
  const struct mlx5_wqe_data_seg* data;
  while ((data = take_segments(&segments, sizeof(*data))) &&
         be32_to_cpu(data->lkey) != END_OF_SCATTER_LIST_KEY) {
    wqe_add_sge(wqe, sge_of(data));
  }
  return wqe;
}
