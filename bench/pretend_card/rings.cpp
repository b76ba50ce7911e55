#include "pretend_card/rings.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

namespace ibrelay::pretend_card {
namespace {

struct OpcodePair {
  std::uint8_t card;
  ibv_wr_opcode verbs;
};
constexpr std::array<OpcodePair, 8> opcodes{{
    {MLX5_OPCODE_SEND, IBV_WR_SEND},
    {MLX5_OPCODE_SEND_IMM, IBV_WR_SEND_WITH_IMM},
    {MLX5_OPCODE_SEND_INVAL, IBV_WR_SEND_WITH_INV},
    {MLX5_OPCODE_RDMA_WRITE, IBV_WR_RDMA_WRITE},
    {MLX5_OPCODE_RDMA_WRITE_IMM, IBV_WR_RDMA_WRITE_WITH_IMM},
    {MLX5_OPCODE_RDMA_READ, IBV_WR_RDMA_READ},
    {MLX5_OPCODE_ATOMIC_CS, IBV_WR_ATOMIC_CMP_AND_SWP},
    {MLX5_OPCODE_ATOMIC_FA, IBV_WR_ATOMIC_FETCH_AND_ADD},
}};

ibv_wr_opcode verbs_opcode_of(std::uint8_t opcode) {
  const auto* const found = std::ranges::find(opcodes, opcode, &OpcodePair::card);
  require(found != opcodes.end(), "a send entry has an unknown opcode");
  return found->verbs;
}

std::uint8_t syndrome_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_LOC_QP_OP_ERR: return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    case IBV_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IBV_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_MW_BIND_ERR: return MLX5_CQE_SYNDROME_MW_BIND_ERR;
    case IBV_WC_BAD_RESP_ERR: return MLX5_CQE_SYNDROME_BAD_RESP_ERR;
    case IBV_WC_LOC_ACCESS_ERR: return MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR;
    case IBV_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_REM_ACCESS_ERR: return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    case IBV_WC_REM_OP_ERR: return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    case IBV_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    case IBV_WC_REM_ABORT_ERR: return MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR;
    default: return 0xff;
  }
}

/// A register here is memory, so the card clears what it has seen.
std::uint64_t take_register(std::uint64_t* place) {
  std::atomic_ref value(*place);
  return value.load(std::memory_order_relaxed) == 0 ? 0 : be64toh(value.exchange(0));
}

}  // namespace

void violate(const char* rule) { throw Violation(rule); }

CompletionRing::CompletionRing(const mlx5dv_cq& cq)
    : first_(static_cast<mlx5_cqe64*>(cq.buf) + (cq.cqe_size == 128)),
      count_(cq.cqe_cnt),
      is_wide_(cq.cqe_size == 128),
      record_(cq.dbrec),
      arming_register_(static_cast<std::uint64_t*>(cq.cq_uar) + MLX5_CQ_DOORBELL / 8),
      number_(cq.cqn) {}

void CompletionRing::hand_over_error(mlx5_cqe64& entry, unsigned kind, ibv_wc_status status) {
  const std::array<std::uint8_t, 2> syndromes{0xa5, syndrome_of(status)};
  std::memcpy(reinterpret_cast<std::byte*>(&entry) + offsetof(mlx5_err_cqe, vendor_err_synd),
              syndromes.data(), syndromes.size());
  hand_over(entry, kind);
}

void CompletionRing::read_arming_register() {
  const std::uint64_t doorbell = take_register(arming_register_);
  if (doorbell == 0) return;
  const auto request = static_cast<std::uint32_t>(doorbell >> 32);
  require(static_cast<std::uint32_t>(doorbell) == number_, "a CQ is armed under another number");
  require(request == read_record(&record_[1]), "a CQ is armed before its record says so");
  require(request >> 24 == (events_ & 3) << 4, "a CQ is armed with the wrong sequence number");
  armed_at_ = request & 0xffffff;
  require(((produced_ - armed_at_) & 0xffffff) <= count_, "a CQ is armed at a stale position");
  is_armed_ = true;
}

bool CompletionRing::take_event() {
  require(unconsumed() <= count_, "a CQ's driver consumed an entry that it did not own");
  read_arming_register();
  if (!is_armed_ || armed_at_ == (produced_ & 0xffffff)) return false;
  is_armed_ = false;
  ++events_;
  return true;
}

ibv_send_wr SendEntry::as_request() {
  ibv_send_wr request{.sg_list = &buffer, .num_sge = 1, .opcode = verbs_opcode_of(opcode)};
  require((flags & ~(MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_SOLICITED)) == 0 &&
              control->signature == 0 && control->dci_stream_channel_id == 0,
          "a send entry has stray bits in its control segment");
  if (is_signalled()) request.send_flags |= IBV_SEND_SIGNALED;
  if ((flags & MLX5_WQE_CTRL_SOLICITED) != 0) request.send_flags |= IBV_SEND_SOLICITED;
  if (is_inline) request.send_flags |= IBV_SEND_INLINE;
  request.imm_data = opcode == MLX5_OPCODE_SEND_INVAL ? be32toh(control->imm) : control->imm;
  if (atomic != nullptr) {
    const bool swaps = opcode == MLX5_OPCODE_ATOMIC_CS;
    request.wr.atomic = {be64toh(remote->raddr),
                         be64toh(swaps ? atomic->compare : atomic->swap_add),
                         swaps ? be64toh(atomic->swap_add) : 0, be32toh(remote->rkey)};
  } else if (remote != nullptr) {
    request.wr.rdma = {be64toh(remote->raddr), be32toh(remote->rkey)};
  }
  return request;
}

SendRing::SendRing(const mlx5dv_qp& qp, QpIdentity identity, CompletionRing& completions,
                   ibv_qp_type type)
    : start_(static_cast<const std::byte*>(qp.sq.buf)),
      count_(qp.sq.wqe_cnt),
      record_(&qp.dbrec[MLX5_SND_DBR]),
      identity_(identity),
      completions_(&completions),
      doorbell_(static_cast<std::uint64_t*>(qp.bf.reg)),
      doorbell_half_size_(qp.bf.size),
      type_(type) {}

/// libmlx5 uses the two halves of a register in turn.
std::uint64_t SendRing::take_doorbell() {
  const std::uint64_t first_half = take_register(doorbell_);
  return first_half != 0 ? first_half : take_register(doorbell_ + doorbell_half_size_ / 8);
}

SendEntry SendRing::read_entry(std::uint16_t end) {
  constexpr std::uint64_t opcode_and_size = 0xff000000ff;
  require(
      (header_at(next_) & ~opcode_and_size) == (std::uint64_t{next_} << 40 | identity_.number << 8),
      "a send entry has another position or QP, and so was not written in time");
  const unsigned segments = header_at(next_) & 0xff;
  const auto* control = reinterpret_cast<const mlx5_wqe_ctrl_seg*>(block_at(next_));
  SendEntry entry{next_, static_cast<std::uint8_t>(header_at(next_) >> 32), control->fm_ce_se,
                  control};
  const ibv_wr_opcode opcode = verbs_opcode_of(entry.opcode);
  unsigned used = 1;
  if (opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM && opcode != IBV_WR_SEND_WITH_INV) {
    entry.remote = reinterpret_cast<const mlx5_wqe_raddr_seg*>(control + used++);
  }
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    entry.atomic = reinterpret_cast<const mlx5_wqe_atomic_seg*>(control + used++);
  }
  if (type_ == IBV_QPT_UD) used += sizeof(mlx5_wqe_datagram_seg) / 16;
  if (segments > used) {
    const std::byte* const block = block_at(static_cast<std::uint16_t>(next_ + used / 4));
    const auto* data = reinterpret_cast<const mlx5_wqe_data_seg*>(block) + used++ % 4;
    const std::uint32_t length = be32toh(data->byte_count) & ~std::uint32_t{MLX5_INLINE_SEG};
    require(length != 0, "a data segment of length zero, which means 2 GiB");
    entry.is_inline = length != be32toh(data->byte_count);
    if (entry.is_inline) used += (length + 3) / 16;
    require(segments == used, "a send entry's size does not suit its content");
    entry.buffer = entry.is_inline
                       ? copy_inline(reinterpret_cast<const std::byte*>(data) + 4, length)
                       : ibv_sge{be64toh(data->addr), length, be32toh(data->lkey)};
  }
  require(segments == used, "a send entry is too short for its opcode");
  const unsigned blocks = (segments + 3) / 4;
  require(blocks <= static_cast<std::uint16_t>(end - next_), "a record lies within a send entry");
  next_ = static_cast<std::uint16_t>(next_ + blocks);
  return entry;
}

ibv_sge SendRing::copy_inline(const std::byte* start, std::uint32_t length) {
  const std::byte* const ring_end = start_ + std::size_t{count_} * MLX5_SEND_WQE_BB;
  const std::size_t before_wrap = std::min<std::size_t>(length, std::size_t(ring_end - start));
  inline_payload_.assign(start, start + before_wrap);
  inline_payload_.insert(inline_payload_.end(), start_, start_ + (length - before_wrap));
  return {reinterpret_cast<std::uintptr_t>(inline_payload_.data()), length};
}

ReceiveRing::ReceiveRing(const mlx5dv_qp& qp, QpIdentity identity, CompletionRing& completions)
    : entries_(static_cast<const mlx5_wqe_data_seg*>(qp.rq.buf)),
      count_(qp.rq.wqe_cnt),
      record_(&qp.dbrec[MLX5_RCV_DBR]),
      identity_(identity),
      completions_(&completions) {}

void ReceiveRing::complete(const ibv_wc& result) {
  mlx5_cqe64& entry = completions_->begin(identity_, 0, oldest_++);
  if (result.status != IBV_WC_SUCCESS) {
    return completions_->hand_over_error(entry, MLX5_CQE_RESP_ERR, result.status);
  }
  entry.byte_cnt = htobe32(result.byte_len);
  entry.imm_inval_pkey = result.imm_data;
  unsigned kind = MLX5_CQE_RESP_SEND;
  if (result.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
    kind = MLX5_CQE_RESP_WR_IMM;
  } else if ((result.wc_flags & IBV_WC_WITH_IMM) != 0) {
    kind = MLX5_CQE_RESP_SEND_IMM;
  } else if ((result.wc_flags & IBV_WC_WITH_INV) != 0) {
    kind = MLX5_CQE_RESP_SEND_INV;
    entry.imm_inval_pkey = htobe32(result.invalidated_rkey);
  }
  completions_->hand_over(entry, kind);
}

}  // namespace ibrelay::pretend_card
