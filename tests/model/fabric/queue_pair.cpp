// How a QP completes its work, fails and flushes.

#include <utility>

#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint32_t undefined_field = 0xdeadbeef;

/// Only these fields mean anything after an error, so the others get values that mislead.
ibv_wc failed_completion(ibv_wc_status status) {
  return {.status = status,
          .opcode = state().random.percent(50) ? IBV_WC_SEND : IBV_WC_RECV,
          .byte_len = undefined_field,
          .imm_data = undefined_field,
          .wc_flags = IBV_WC_WITH_IMM};
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    default: return IBV_WC_SEND;
  }
}

void trace_completion(const char* queue, const ibv_wc& completion) {
  if (!state().tracing) return;
  state().trace("QP " + std::to_string(completion.qp_num) + ' ' + queue + ' ' +
                std::to_string(completion.wr_id) + ": " + ibv_wc_status_str(completion.status));
}

}  // namespace

bool Qp::can_receive() const {
  return (current_state() == IBV_QPS_RTR || current_state() == IBV_QPS_RTS) && !origin->stale();
}

void Qp::raise(ibv_event_type type) {
  if (qp_type == IBV_QPT_XRC_RECV) return;
  origin->raise({.element = {.qp = this}, .event_type = type}, this);
}

void Qp::complete_send(ibv_wc_status status) {
  SendWork& work = sends.front();
  const ibv_send_wr& request = work.request;
  ibv_wc completion{.opcode = completion_opcode(request.opcode), .byte_len = undefined_field};
  if (status != IBV_WC_SUCCESS) {
    completion = failed_completion(status);
  } else if (fetches(request.opcode)) {
    work.buffer.write(work.payload);
    completion.byte_len = static_cast<std::uint32_t>(work.payload.size());
  } else if (qp_context != model::state().reuses_early && !work.buffer.holds(work.payload)) {
    model::state().violation("a buffer was changed before its send completed");
  }
  completion.wr_id = request.wr_id;
  completion.qp_num = qp_num;
  trace_completion("send", completion);

  ++unsignalled_sends;
  if (status != IBV_WC_SUCCESS || signal_all || (request.send_flags & IBV_SEND_SIGNALED) != 0) {
    static_cast<Cq*>(send_cq)->add({completion, &send_slots, std::exchange(unsignalled_sends, 0)});
  }
  work.buffer.release();
  sends.pop_front();
}

void Qp::complete_receive(ReceiveQueue& queue, ibv_cq* cq, ibv_wc completion, bool solicited) {
  if (completion.status != IBV_WC_SUCCESS) completion = failed_completion(completion.status);
  if ((completion.wc_flags & IBV_WC_WITH_IMM) == 0) completion.imm_data = undefined_field;
  completion.wr_id = queue.posted.front().id;
  completion.qp_num = qp_num;
  trace_completion("receive", completion);
  queue.posted.front().buffer.release();
  queue.posted.pop_front();
  static_cast<Cq*>(cq)->add({completion, &queue.slots, 1}, solicited);
}

void Qp::halt() {
  attributes.qp_state = IBV_QPS_ERR;
  for (SendWork& work : sends) work.buffer.release();
  for (ReceiveWork& work : receives.posted) work.buffer.release();
  wake_senders(receives);
  if (srq != nullptr || domain != nullptr) wake_all_senders();
}

void Qp::enter_error() {
  const bool was_failed = current_state() == IBV_QPS_ERR;
  if (model::state().tracing) model::state().trace("QP " + std::to_string(qp_num) + " fails");
  halt();
  flush_soon();
  if (srq != nullptr && !was_failed) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Qp::flush_soon() {
  if (std::exchange(flush_due, true)) return;
  State& fabric = model::state();
  fabric.after(fabric.delay(fabric.timing.flush), [this, &fabric] {
    flush_due = false;
    if (!alive || (origin->stale() && fabric.quirks.removal_is_fatal)) return;
    while (!sends.empty()) complete_send(IBV_WC_WR_FLUSH_ERR);
    while (!receives.posted.empty()) {
      complete_receive(receives, recv_cq, {.status = IBV_WC_WR_FLUSH_ERR});
    }
  });
}

}  // namespace ibrelay::model
