#pragma once

#include <infiniband/verbs.h>

#include "rdma/mlx5/format.hpp"

// These fill in a completion as ibv_poll_cq would for a reliable connection, except for its wr_id.
namespace ibrelay::mlx5 {

/// Decodes any CQE.
void decode(const Completion& entry, ibv_wc& completion);

inline void decode_success(const Completion& entry, ibv_wc_opcode opcode, ibv_wc& completion) {
  completion.status = IBV_WC_SUCCESS;
  completion.opcode = opcode;
  completion.qp_num = entry.qp_number();
  completion.wc_flags = 0;
}

/// Decodes a CQE of the kind `receive`.
inline void decode_message(const Completion& entry, ibv_wc& completion) {
  decode_success(entry, IBV_WC_RECV, completion);
  completion.byte_len = be32toh(entry.length);
}

/// Decodes a CQE of the kind `send`.
inline void decode_sent(const Completion& entry, ibv_wc& completion) {
  const auto opcode = static_cast<Opcode>(be32toh(entry.opcode_and_qp) >> 24);
  decode_success(entry, IBV_WC_SEND, completion);
  if (opcode == Opcode::send) return;
  if (opcode == Opcode::write || opcode == Opcode::write_with_immediate) {
    completion.opcode = IBV_WC_RDMA_WRITE;
  } else if (opcode == Opcode::read) {
    completion.opcode = IBV_WC_RDMA_READ;
    completion.byte_len = be32toh(entry.length);
  } else if (opcode == Opcode::compare_and_swap || opcode == Opcode::fetch_and_add) {
    completion.opcode = opcode == Opcode::fetch_and_add ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
    completion.byte_len = sizeof(std::uint64_t);
  }
  if (opcode == Opcode::send_with_immediate || opcode == Opcode::write_with_immediate) {
    completion.wc_flags = IBV_WC_WITH_IMM;
  }
}

}  // namespace ibrelay::mlx5
