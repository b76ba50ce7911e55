#include "rdma/mlx5/decode.hpp"

namespace ibrelay::mlx5 {
namespace {

[[gnu::cold]] ibv_wc_status status_of(std::uint8_t syndrome) {
  switch (syndrome) {
    case 0x01: return IBV_WC_LOC_LEN_ERR;
    case 0x02: return IBV_WC_LOC_QP_OP_ERR;
    case 0x04: return IBV_WC_LOC_PROT_ERR;
    case 0x05: return IBV_WC_WR_FLUSH_ERR;
    case 0x06: return IBV_WC_MW_BIND_ERR;
    case 0x10: return IBV_WC_BAD_RESP_ERR;
    case 0x11: return IBV_WC_LOC_ACCESS_ERR;
    case 0x12: return IBV_WC_REM_INV_REQ_ERR;
    case 0x13: return IBV_WC_REM_ACCESS_ERR;
    case 0x14: return IBV_WC_REM_OP_ERR;
    case 0x15: return IBV_WC_RETRY_EXC_ERR;
    case 0x16: return IBV_WC_RNR_RETRY_EXC_ERR;
    case 0x22: return IBV_WC_REM_ABORT_ERR;
    default: return IBV_WC_GENERAL_ERR;
  }
}

}  // namespace

void decode(const Completion& entry, ibv_wc& completion) {
  const CompletionKind kind = entry.kind();
  if (kind == CompletionKind::send) return decode_sent(entry, completion);
  decode_message(entry, completion);
  if (kind >= CompletionKind::send_error) {
    completion.status = status_of(entry.syndrome);
    completion.vendor_err = entry.vendor_syndrome;
  } else if (kind == CompletionKind::receive_with_invalidate) {
    completion.wc_flags = IBV_WC_WITH_INV;
    completion.invalidated_rkey = be32toh(entry.immediate);
  } else if (kind != CompletionKind::receive) {
    if (kind == CompletionKind::receive_of_write) completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    completion.wc_flags = IBV_WC_WITH_IMM;
    completion.imm_data = entry.immediate;
  }
}

}  // namespace ibrelay::mlx5
