// The QP attributes that an id supplies, and the QP that it may own.

#include <arpa/inet.h>

#include "fabric/cm.hpp"

namespace ibrelay::model {
namespace {

bool knows_peer(const Id& id) {
  return id.phase >= Phase::request_received && id.phase <= Phase::established;
}

/// Until it accepts, a server's depths are those that the request asked for.
rdma_conn_param depths_of(const Id& id) {
  if (id.phase == Phase::request_sent) return id.own.parameters;
  if (id.phase == Phase::reply_sent) return id.own.parameters;
  return {.responder_resources = id.theirs.parameters.initiator_depth,
          .initiator_depth = id.theirs.parameters.responder_resources};
}

int initial_attributes(const Id& id, ibv_qp_attr& attributes) {
  attributes.port_num = id.port_num;
  const std::vector<std::uint16_t>& keys = id.port->partitions;
  const auto key = std::ranges::find(keys, ntohs(id.route.addr.addr.ibaddr.pkey));
  if (key != keys.end()) attributes.pkey_index = static_cast<std::uint16_t>(key - keys.begin());
  if (id.datagrams()) {
    attributes.qkey = RDMA_UDP_QKEY;
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  }
  if (id.connecting) attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (id.connecting && depths_of(id).responder_resources > 0) {
    attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

int receiving_attributes(const Id& id, ibv_qp_attr& attributes) {
  attributes.ah_attr = id.path_to(id.remote.gid);
  attributes.path_mtu = std::min(id.port->device->spec.mtu, id.peer->port->device->spec.mtu);
  attributes.dest_qp_num = id.theirs.parameters.qp_num;
  attributes.rq_psn = id.own.first_sequence;
  attributes.max_dest_rd_atomic = depths_of(id).responder_resources;
  const int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (id.qp_type == IBV_QPT_XRC_SEND) return mask;
  return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int sending_attributes(const Id& id, ibv_qp_attr& attributes) {
  attributes.sq_psn = id.theirs.first_sequence;
  attributes.timeout = id.ack_timeout;
  // Only the client's count is not zero, and it governs both sides.
  attributes.retry_cnt = std::max(id.own.parameters.retry_count, id.theirs.parameters.retry_count);
  attributes.rnr_retry = id.theirs.parameters.rnr_retry_count;
  attributes.max_rd_atomic = depths_of(id).initiator_depth;
  const int mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
  if (id.qp_type == IBV_QPT_XRC_RECV) return mask;
  return mask | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

int attributes_for(const Id& id, ibv_qp_attr& attributes, int& mask) {
  if (id.port == nullptr) return EINVAL;
  const ibv_qp_state wanted = attributes.qp_state;
  attributes = {.qp_state = wanted};
  if (id.datagrams() || !id.connecting ||
      (wanted == IBV_QPS_INIT && id.phase <= Phase::established)) {
    mask = initial_attributes(id, attributes);
  } else if (wanted == IBV_QPS_RTR && knows_peer(id)) {
    mask = receiving_attributes(id, attributes);
  } else if (wanted == IBV_QPS_RTS && knows_peer(id)) {
    mask = sending_attributes(id, attributes);
  } else {
    return EINVAL;
  }
  mask |= IBV_QP_STATE;
  return 0;
}

int move_own_qp(Id& id, ibv_qp_state wanted) {
  ibv_qp_attr attributes{.qp_state = wanted};
  int mask = IBV_QP_STATE | (wanted == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
  if (wanted == IBV_QPS_INIT || !id.datagrams()) {
    if (const int code = attributes_for(id, attributes, mask)) return code;
  }
  if (id.phase == Phase::request_received) {
    attributes.max_dest_rd_atomic = id.own.parameters.responder_resources;
    attributes.max_rd_atomic = id.own.parameters.initiator_depth;
  }
  return ibv_modify_qp(id.qp, &attributes, mask);
}

}  // namespace

int ready_own_qp(Id& id) {
  for (const ibv_qp_state wanted : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (const int code = move_own_qp(id, wanted)) return code;
  }
  return 0;
}

void fail_own_qp(Id& id) {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  if (id.qp != nullptr) ibv_modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

extern "C" {

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  const Call call("rdma_init_qp_attr");
  const auto& source = *static_cast<Id*>(id);
  if (const int code = source.refusal(call)) return cm_result(code);
  return cm_result(attributes_for(source, *qp_attr, *qp_attr_mask));
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const Call call("rdma_create_qp");
  auto& owner = *static_cast<Id*>(id);
  if (const int code = owner.refusal(call)) return cm_result(code);
  if (pd == nullptr) return cm_result(call.misuse("librdmacm's default PD is not modelled"));
  if (id->qp != nullptr || id->verbs != pd->context) return cm_result(EINVAL);
  id->qp = ibv_create_qp(pd, qp_init_attr);
  if (id->qp == nullptr) return -1;
  const int code = owner.datagrams() ? ready_own_qp(owner) : move_own_qp(owner, IBV_QPS_INIT);
  if (code != 0) rdma_destroy_qp(id);
  id->pd = pd;
  return cm_result(code);
}

void rdma_destroy_qp(rdma_cm_id* id) {
  const Call call("rdma_destroy_qp");
  if (!call.accepts(*static_cast<Id*>(id))) return;
  ibv_destroy_qp(id->qp);
  id->qp = nullptr;
}

}  // extern "C"
}  // namespace ibrelay::model
