#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "ibrelay/verbs.hpp"

// All that the direct path asks of libmlx5, which is loaded only when it is needed.
namespace ibrelay::mlx5 {

/// Why the direct path cannot drive this device; empty if it can.
std::string unsupported_reason(ibv_context* context);

/// Creates a QP with scatter-to-CQE disabled, since only libmlx5 copies a payload out of a CQE.
ibv_qp* create_qp(ibv_context* context, ibv_qp_init_attr_ex& attributes);

struct QpRings {
  std::byte* send_blocks;
  std::uint32_t send_block_count;
  std::byte* receive_entries;
  std::uint32_t receive_entry_count;
  volatile std::uint32_t* record;
  volatile std::uint64_t* doorbell;
};

struct CqRing {
  std::byte* entries;
  std::uint32_t entry_count;
  std::uint32_t entry_size;
  std::uint32_t number;
  volatile std::uint32_t* record;
  volatile std::uint64_t* arming_register;
};

// These two throw Error. After them, libmlx5 must neither post to the QP nor poll or arm the CQ.
QpRings rings_of(ibv_qp* qp);
CqRing ring_of(ibv_cq* cq);
/// Names the operations that the relay posts on a reliable QP. Otherwise libmlx5 would size each
/// WQE for binding a memory window, and the ring would take four times the cache. An atomic fits in
/// the smallest WQE, and is left out because naming it fails on a device without atomics.
inline void request_small_wqes(ibv_qp_init_attr_ex& attributes) {
  attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                              IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |
                              IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;
}

}  // namespace ibrelay::mlx5
