#include "kinds/tunnel/library/qp_proof.hpp"

namespace ibrelay::host {

QpProof::QpProof(const Qp& qp)
    : qp_(qp.handle),
      pages_(sizeof(wire::Secret)),
      region_(ibv_reg_mr(qp_->pd, pages_.bytes().data(), sizeof(wire::Secret),
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
              "ibv_reg_mr") {}

QpProof::~QpProof() {
  if (secret()) return;
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  ibv_modify_qp(qp_, &reset, IBV_QP_STATE);
}

std::optional<std::uint64_t> QpProof::secret() const {
  const auto* landed = static_cast<const volatile wire::Secret*>(region_->addr);
  const std::uint64_t value = landed->value;
  return landed->complement == ~value ? std::optional(value) : std::nullopt;
}

}  // namespace ibrelay::host
