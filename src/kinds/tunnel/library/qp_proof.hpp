#pragma once

#include "base/os/pages.hpp"
#include "kinds/tunnel/library/qp.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::host {

/// The memory to which a relay writes its secret through the program's QP. To know the secret
/// proves that this process controls that QP. The write has no completion here.
class QpProof {
 public:
  /// Throws Error.
  explicit QpProof(const Qp& qp);
  QpProof(const QpProof&) = delete;
  QpProof& operator=(const QpProof&) = delete;
  /// Resets the QP if the secret has not come, since its write would raise an event.
  ~QpProof();

  [[nodiscard]] wire::ProofTarget target(std::uint32_t id) const {
    return {reinterpret_cast<std::uintptr_t>(region_->addr), region_->rkey, id};
  }
  /// Absent until the write has finished.
  [[nodiscard]] std::optional<std::uint64_t> secret() const;

 private:
  ibv_qp* qp_;
  os::Pages pages_;
  Owner<ibv_mr, ibv_dereg_mr> region_;
};

}  // namespace ibrelay::host
