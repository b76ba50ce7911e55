#include "kinds/tunnel/library/qp_proof.hpp"

namespace ibrelay::host {

QpProof::QpProof(const Qp& qp, Cq& send_cq, const wire::Challenge& challenge)
    : qp_(qp.handle),
      cq_(send_cq),
      pages_(sizeof(wire::Secret)),
      region_(
          ibv_reg_mr(qp_->pd, pages_.bytes().data(), sizeof(wire::Secret), IBV_ACCESS_LOCAL_WRITE),
          "ibv_reg_mr") {
  ibv_sge entry{reinterpret_cast<std::uintptr_t>(region_->addr), sizeof(wire::Secret),
                region_->lkey};
  // The read is unsignalled, since a completion would wake a program that waits on this CQ. If
  // sq_sig_all or a flush produces one anyway, the tag makes Cq drop it.
  ibv_send_wr request{.wr_id = Cq::new_tag(),
                      .sg_list = &entry,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_READ,
                      .wr = {.rdma = {challenge.address, challenge.key}}};
  cq_.expect_proof(qp_->qp_num, qp.signals_all);
  ibv_send_wr* bad_wr = nullptr;
  if (const int code = qp.device.provider.post_send(qp_, &request, &bad_wr)) {
    cq_.expect_proof(qp_->qp_num, false);
    throw Error("ibv_post_send", code);
  }
}

QpProof::~QpProof() {
  if (has_finished_) return;
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  ibv_modify_qp(qp_, &reset, IBV_QP_STATE);
  cq_.expect_proof(qp_->qp_num, false);
}

std::optional<std::uint64_t> QpProof::secret() {
  const auto* landed = reinterpret_cast<const volatile wire::Secret*>(pages_.bytes().data());
  const std::uint64_t value = landed->value;
  has_finished_ = landed->complement == ~value && cq_.remove_proof(qp_->qp_num);
  return has_finished_ ? std::optional(value) : std::nullopt;
}

}  // namespace ibrelay::host
