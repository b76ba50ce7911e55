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
  /// It was made for ibv_wr_*.
  bool is_extended;
  /// Null before INIT, and on a port through which no relay is reached.
  const PortView* view = nullptr;
  /// As the program last set them. A query would not do: mlx5 hides the rights to read until RTR.
  unsigned access = 0;
  std::uint16_t partition_index = 0;
};

}  // namespace ibrelay::host
