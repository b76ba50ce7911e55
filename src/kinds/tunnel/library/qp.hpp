#pragma once

#include "kinds/tunnel/library/cq.hpp"
#include "kinds/tunnel/library/port_view.hpp"

namespace ibrelay::host {

/// What the library knows of one of the program's QPs.
struct Qp {
  ibv_qp* handle;
  Device& device;
  ibv_qp_cap capacity;
  bool signals_all;
  /// Whether it was created with send_ops_flags, for ibv_wr_*.
  bool is_extended;
  /// Null before INIT, and on a port through which no relay is reached.
  const PortView* view = nullptr;
  /// The access flags and P_Key index that the program last set. They cannot be queried instead,
  /// since mlx5 does not report remote read access before RTR.
  unsigned access = 0;
  std::uint16_t partition_index = 0;
};

}  // namespace ibrelay::host
