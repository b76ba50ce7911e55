#pragma once

#include "fabric/state.hpp"

// What the data-path files offer one another.
namespace ibrelay::model {

inline constexpr std::uint32_t grh_size = 40;
inline constexpr std::uint32_t multicast_qp_number = 0xffffff;

inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }
inline bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
inline bool fetches(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

// Requesters, in reliable_requester.cpp and datagram.cpp.
void send_reliably(Qp& qp);
void send_datagrams(Qp& qp);
void wake_senders(ReceiveQueue& queue);
void wake_all_senders();

/// A reliable responder's answer to one request.
struct Response {
  ibv_wc_status status = IBV_WC_SUCCESS;
  /// Set instead if this queue had no receive.
  ReceiveQueue* not_ready = nullptr;
};
Response respond(Qp& responder, SendWork& work);

// The functions that verbs.h reaches through a context.
Context& open_context(Device& device);
void install_completion_operations(Context& context);
void install_posting_operations(Context& context);
void install_thread_operations(Context& context);
void install_xrc_operations(Context& context);
ibv_qp* create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex* attributes);
Qp& make_xrc_handle(Xrcd& xrcd, Qp& shared, void* user_context);

/// Whether the port's tables have the entries that `path` names.
bool is_valid_path(Device& device, const ibv_ah_attr& path);

}  // namespace ibrelay::model
