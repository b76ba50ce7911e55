// The receiving side of a reliable connection: what one request does when it arrives.

#include <cstring>
#include <utility>

#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

/// Where a request's receives, completions and keys are looked up.
struct Target {
  Qp& qp;
  ReceiveQueue& queue;
  ibv_cq* cq;
  const ibv_pd* pd;
};

std::optional<Target> target_of(Qp& qp, const ibv_send_wr& request) {
  if (qp.qp_type != IBV_QPT_XRC_RECV) {
    return Target{qp, qp.srq ? static_cast<Srq*>(qp.srq)->queue : qp.receives, qp.recv_cq, qp.pd};
  }
  const auto entry = state().shared_queues.find(request.qp_type.xrc.remote_srqn);
  if (entry == state().shared_queues.end() || entry->second->domain != qp.domain) {
    return std::nullopt;
  }
  return Target{qp, entry->second->queue, entry->second->cq, entry->second->pd};
}

Response refuse(Qp& qp, ibv_wc_status status) {
  if (!state().quirks.soft_roce_errors) {
    qp.raise(status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  }
  qp.enter_error();
  return {status};
}

void announce_arrival(const Target& target, const SendWork& work, ibv_wc_opcode opcode) {
  const ibv_send_wr& request = work.request;
  unsigned flags = request.opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM;
  if (state().quirks.soft_roce_errors) flags |= IBV_WC_GRH;
  target.qp.complete_receive(target.queue, target.cq,
                             {.opcode = opcode,
                              .byte_len = static_cast<std::uint32_t>(work.payload.size()),
                              .imm_data = request.imm_data,
                              .wc_flags = flags},
                             (request.send_flags & IBV_SEND_SOLICITED) != 0);
}

Response receive_send(const Target& target, const SendWork& work) {
  if (target.queue.posted.empty()) return {.not_ready = &target.queue};
  const Buffer& buffer = target.queue.posted.front().buffer;
  if (buffer.valid() && work.payload.size() <= buffer.size()) {
    buffer.write(work.payload);
    announce_arrival(target, work, IBV_WC_RECV);
    return {};
  }
  const bool names_length = buffer.valid() && !state().quirks.soft_roce_errors;
  const ibv_wc_status other = buffer.valid() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR;
  target.qp.complete_receive(target.queue, target.cq,
                             {.status = names_length ? IBV_WC_LOC_LEN_ERR : other});
  target.qp.enter_error();
  return {names_length ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR};
}

Response receive_write(const Target& target, const SendWork& work) {
  const ibv_send_wr& request = work.request;
  const bool notifies = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (notifies && target.queue.posted.empty()) return {.not_ready = &target.queue};
  if (!work.payload.empty()) {
    std::byte* bytes = remote_bytes(target.pd, request.wr.rdma.rkey, request.wr.rdma.remote_addr,
                                    work.payload.size(), IBV_ACCESS_REMOTE_WRITE);
    if (bytes == nullptr) return refuse(target.qp, IBV_WC_REM_ACCESS_ERR);
    std::memcpy(bytes, work.payload.data(), work.payload.size());
  }
  if (notifies) announce_arrival(target, work, IBV_WC_RECV_RDMA_WITH_IMM);
  return {};
}

Response serve_read(const Target& target, SendWork& work) {
  const std::size_t length = work.buffer.size();
  if (length == 0) return {};
  const auto& remote = work.request.wr.rdma;
  const std::byte* bytes =
      remote_bytes(target.pd, remote.rkey, remote.remote_addr, length, IBV_ACCESS_REMOTE_READ);
  if (bytes == nullptr) return refuse(target.qp, IBV_WC_REM_ACCESS_ERR);
  work.payload.assign(bytes, bytes + length);
  return {};
}

Response serve_atomic(const Target& target, SendWork& work) {
  const auto& remote = work.request.wr.atomic;
  std::uint64_t word = 0;
  if (remote.remote_addr % sizeof(word) != 0) return refuse(target.qp, IBV_WC_REM_INV_REQ_ERR);
  std::byte* bytes = remote_bytes(target.pd, remote.rkey, remote.remote_addr, sizeof(word),
                                  IBV_ACCESS_REMOTE_ATOMIC);
  if (bytes == nullptr) return refuse(target.qp, IBV_WC_REM_ACCESS_ERR);
  work.payload.assign(bytes, bytes + sizeof(word));
  std::memcpy(&word, bytes, sizeof(word));
  if (work.request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    word += remote.compare_add;
  } else if (word == remote.compare_add) {
    word = remote.swap;
  }
  std::memcpy(bytes, &word, sizeof(word));
  return {};
}

}  // namespace

Response respond(Qp& responder, SendWork& work) {
  if (!std::exchange(responder.heard_from_peer, true) && responder.current_state() == IBV_QPS_RTR) {
    responder.raise(IBV_EVENT_COMM_EST);
  }
  const ibv_wr_opcode opcode = work.request.opcode;
  const std::optional<Target> target = target_of(responder, work.request);
  if (!target || (fetches(opcode) && responder.attributes.max_dest_rd_atomic == 0)) {
    return refuse(responder, IBV_WC_REM_INV_REQ_ERR);
  }
  const unsigned allowed = responder.attributes.qp_access_flags;
  if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM) return receive_send(*target, work);
  if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    if ((allowed & IBV_ACCESS_REMOTE_WRITE) != 0) return receive_write(*target, work);
  } else if (opcode == IBV_WR_RDMA_READ) {
    if ((allowed & IBV_ACCESS_REMOTE_READ) != 0) return serve_read(*target, work);
  } else if (is_atomic(opcode)) {
    if ((allowed & IBV_ACCESS_REMOTE_ATOMIC) != 0) return serve_atomic(*target, work);
  }
  // This includes SEND_WITH_INV: no key that a program registers can be invalidated.
  return refuse(responder, IBV_WC_REM_INV_REQ_ERR);
}

}  // namespace ibrelay::model
