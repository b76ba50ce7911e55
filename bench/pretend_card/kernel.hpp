#pragma once

#include "pretend_card/rings.hpp"

// Lets the real libibverbs and libmlx5 run with no card. A program that links this has its system
// calls on two device files answered within the process. Nothing happens to a ring until the
// program plays the card, with the classes of rings.hpp.
namespace ibrelay::pretend_card {

inline constexpr const char* first_name = "mlx5_0";
inline constexpr const char* second_name = "mlx5_1";

/// Call this before any verb. It returns at once the second time.
void install_devices();
/// Sets the max_cqe that the devices report from now on.
void limit_cq_size(int entries);

mlx5dv_qp rings_of(ibv_qp* qp);
mlx5dv_cq ring_of(ibv_cq* cq);
/// Puts an event on the CQ's channel.
void give_event(ibv_cq* cq);
QpIdentity identity_of(const ibv_qp* qp);
/// Whether the driver asked that small messages be put in this QP's completion entries.
bool scatters_to_completions(const ibv_qp* qp);

}  // namespace ibrelay::pretend_card
