#pragma once

#include "pretend_card/kernel.hpp"

namespace ibrelay::pretend_card {

/// Plays the card for one QP whose peer takes every request at once.
class Sink {
 public:
  explicit Sink(ibv_qp* qp)
      : send_cq_(ring_of(qp->send_cq)),
        receive_cq_(ring_of(qp->recv_cq)),
        sends_(rings_of(qp), identity_of(qp), send_cq_),
        receives_(rings_of(qp), identity_of(qp), receive_cq_) {
    // libmlx5 refuses posts until the QP is ready to send.
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      ibv_qp_attr attributes{.qp_state = state};
      require(ibv_modify_qp(qp, &attributes, IBV_QP_STATE) == 0, "a QP cannot be made ready");
    }
  }
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;

  /// From now on, an empty message with this immediate data follows every `interval` requests.
  void answer_every(std::uint32_t interval, std::uint32_t immediate) {
    interval_ = interval;
    immediate_ = immediate;
  }

  /// Completes all that has been posted. It is out of line, so that callgrind can tell its
  /// instructions from the program's.
  [[gnu::noinline]] void work() {
    sends_.read_recorded([this](const SendEntry& entry) {
      ++requests;
      bytes += entry.buffer.length;
      if (entry.is_signalled()) sends_.complete(entry.position, entry.opcode);
      if (interval_ == 0 || requests % interval_ != 0) return;
      receives_.complete(
          {.opcode = IBV_WC_RECV, .imm_data = immediate_, .wc_flags = IBV_WC_WITH_IMM});
    });
  }

  std::uint64_t requests = 0;
  std::uint64_t bytes = 0;

 private:
  CompletionRing send_cq_;
  CompletionRing receive_cq_;
  SendRing sends_;
  ReceiveRing receives_;
  std::uint32_t interval_ = 0;
  std::uint32_t immediate_ = 0;
};

}  // namespace ibrelay::pretend_card
