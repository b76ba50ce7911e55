#pragma once

#include <cstdint>
#include <string_view>

namespace ibrelay::model {

/// The limits and refusals of one kind of adapter, as its driver and its provider have them.
struct Card {
  std::string_view name;
  std::uint32_t vendor_id = 0;
  int max_cqe = 32767;
  /// What ibv_query_device reports, which need not be what ibv_create_qp accepts.
  int max_qp_wr = 16384;
  /// The deepest queues that ibv_create_qp accepts, with one SGE and no inline data.
  std::uint32_t deepest_rc_send_queue = 16384;
  std::uint32_t deepest_ud_send_queue = 16384;
  std::uint32_t deepest_receive_queue = 16384;
  std::uint32_t most_inline_bytes = 256;
  std::uint8_t max_rd_atomic = 16;
  bool xrc = true;
  bool blocks_own_multicast = true;
  /// Polling one of a QP's CQs can lock the other, so two threads that poll one each can deadlock.
  bool locks_both_cqs = false;
  /// The ECE options that it supports. With none, the ECE verbs fail with EOPNOTSUPP.
  std::uint32_t ece_options = 0;
  /// A query shows no right to read or to use atomics while max_dest_rd_atomic is 0, as
  /// set_qpc_atomic_flags in mlx5_ib has it.
  bool hides_unserved_reads = false;
};

inline constexpr Card generic_card{.name = "generic"};

/// A send queue has 32,768 blocks. An RC request takes four of them, and a UD request two.
inline constexpr Card mlx5{.name = "mlx5",
                           .vendor_id = 0x02c9,
                           .max_cqe = 4194303,
                           .max_qp_wr = 32768,
                           .deepest_rc_send_queue = 8192,
                           .deepest_ud_send_queue = 16384,
                           .deepest_receive_queue = 32768,
                           .ece_options = 0x3000000f,
                           .hides_unserved_reads = true};
/// ECE names the vendor by its PCI number, and ibv_query_device by its IEEE number.
inline constexpr std::uint32_t mlx5_ece_vendor = 0x15b3;

inline constexpr Card bnxt_re{.name = "bnxt_re",
                              .vendor_id = 0x14e4,
                              .max_cqe = 1048575,
                              .max_qp_wr = 65407,
                              .deepest_rc_send_queue = 65407,
                              .deepest_ud_send_queue = 65407,
                              .deepest_receive_queue = 65407,
                              .max_rd_atomic = 126,
                              .xrc = false,
                              .blocks_own_multicast = false,
                              .locks_both_cqs = true};

/// A queue has 32,768 entries less a reserve. max_qp_wr is for requests of eight entries each.
inline constexpr Card irdma{.name = "irdma",
                            .vendor_id = 0x8086,
                            .max_cqe = 1048575,
                            .max_qp_wr = (32768 - 258) / 8,
                            .deepest_rc_send_queue = 32768 - 258,
                            .deepest_ud_send_queue = 32768 - 258,
                            .deepest_receive_queue = 32768 - 1,
                            .most_inline_bytes = 101,
                            .max_rd_atomic = 127,
                            .xrc = false,
                            .blocks_own_multicast = false};

/// The card that IBRELAY_MODEL_CARD names, or generic_card. Throws if the name is unknown.
Card default_card();

}  // namespace ibrelay::model
