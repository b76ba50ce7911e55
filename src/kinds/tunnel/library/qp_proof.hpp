#pragma once

#include "base/os/pages.hpp"
#include "kinds/tunnel/library/qp.hpp"

namespace ibrelay::host {

/// The one request that the program's real QP ever sends: a read of a relay's secret, which proves
/// that this process controls the QP. The program sees no completion of it.
class QpProof {
 public:
  /// Posts the read, on a QP that is connected to the relay's. Throws Error.
  QpProof(const Qp& qp, Cq& send_cq, const wire::Challenge& challenge);
  QpProof(const QpProof&) = delete;
  QpProof& operator=(const QpProof&) = delete;
  /// Resets the QP if the read is unfinished, since it would write to freed memory.
  ~QpProof();

  /// Absent until the read has finished.
  std::optional<std::uint64_t> secret();

 private:
  ibv_qp* qp_;
  Cq& cq_;
  os::Pages pages_;
  Owner<ibv_mr, ibv_dereg_mr> region_;
  bool has_finished_ = false;
};

}  // namespace ibrelay::host
