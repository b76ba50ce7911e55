#include "reliability.hpp"

namespace ibrelay::detail {

Transitions transitions_of(const CmId& id) {
  if (id->ps == RDMA_PS_UDP) return {.init = id.transition_to(IBV_QPS_INIT)};
  return {id.transition_to(IBV_QPS_INIT), id.transition_to(IBV_QPS_RTR),
          id.transition_to(IBV_QPS_RTS)};
}

void make_ready(const QueuePair& qp, Transitions transitions, const QpSettings& settings) {
  ibv_qp_attr& receiving = transitions.ready_to_receive.attributes;
  ibv_qp_attr& sending = transitions.ready_to_send.attributes;
  receiving.min_rnr_timer = settings.min_rnr_timer;
  sending.timeout = settings.ack_timeout;
  sending.retry_cnt = settings.retry_count;
  sending.rnr_retry = unlimited_rnr_retries;
  if (settings.depths) {
    receiving.max_dest_rd_atomic = settings.depths->served;
    sending.max_rd_atomic = settings.depths->issued;
  }
  for (const QpTransition& each :
       {transitions.init, transitions.ready_to_receive, transitions.ready_to_send}) {
    qp.modify(each.attributes, each.mask);
  }
}

rdma_conn_param parameters_for(std::uint32_t qp_number, ReadDepths depths,
                               std::span<const std::byte> private_data) {
  return {.private_data = private_data.empty() ? nullptr : private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(private_data.size()),
          .responder_resources = depths.served,
          .initiator_depth = depths.issued,
          .flow_control = 1,
          .retry_count = default_retry_count,
          .rnr_retry_count = unlimited_rnr_retries,
          .qp_num = qp_number};
}

}  // namespace ibrelay::detail
