#pragma once

#include "pretend_card/kernel.hpp"

namespace ibrelay::pretend_card {

/// Plays the card for one QP whose peer takes every request at once.
class Sink {
 public:
  /// With `is_answered`, each request also brings an empty message, which completes a receive.
  explicit Sink(ibv_qp* qp, bool is_answered = false)
      : send_cq_(ring_of(qp->send_cq)),
        receive_cq_(ring_of(qp->recv_cq)),
        sends_(rings_of(qp), identity_of(qp), send_cq_),
        receives_(rings_of(qp), identity_of(qp), receive_cq_),
        is_answered_(is_answered) {
    // libmlx5 refuses posts until the QP is ready to send.
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      ibv_qp_attr attributes{.qp_state = state};
      require(ibv_modify_qp(qp, &attributes, IBV_QP_STATE) == 0, "a QP cannot be made ready");
    }
  }
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;

  /// Completes all that has been posted. It is out of line, so that callgrind can tell its
  /// instructions from the program's.
  [[gnu::noinline]] void work() {
    sends_.read_recorded([this](const SendEntry& entry) {
      ++requests;
      bytes += entry.buffer.length;
      if (entry.is_signalled()) sends_.complete(entry.position, entry.opcode);
      if (is_answered_) receives_.complete({.opcode = IBV_WC_RECV});
    });
  }

  std::uint64_t requests = 0;
  std::uint64_t bytes = 0;

 private:
  CompletionRing send_cq_;
  CompletionRing receive_cq_;
  SendRing sends_;
  ReceiveRing receives_;
  bool is_answered_;
};

}  // namespace ibrelay::pretend_card
