// Connecting, accepting, rejecting and disconnecting.

#include "fabric/cm.hpp"

namespace ibrelay::model {
namespace {

/// The receiver learns only the most that the message could hold, never the sender's length.
Bytes padded(const void* data, std::size_t length, std::size_t capacity) {
  const auto* start = static_cast<const std::byte*>(data);
  Bytes bytes(start, start + (data == nullptr ? 0 : length));
  bytes.resize(capacity);
  return bytes;
}

int make_offer(Id& id, const rdma_conn_param* given, std::size_t capacity) {
  const std::uint8_t most = id.port->device->spec.max_rd_atomic;
  rdma_conn_param offer = given != nullptr ? *given
                                           : rdma_conn_param{.responder_resources = most,
                                                             .initiator_depth = most,
                                                             .retry_count = 7,
                                                             .rnr_retry_count = 7};
  if (offer.responder_resources == RDMA_MAX_RESP_RES) offer.responder_resources = most;
  if (offer.initiator_depth == RDMA_MAX_INIT_DEPTH) offer.initiator_depth = most;
  const bool too_deep = std::max(offer.responder_resources, offer.initiator_depth) > most;
  if ((too_deep && !id.datagrams()) || offer.private_data_len > capacity) return EINVAL;
  if (id.qp != nullptr) offer.qp_num = id.qp->qp_num;
  offer.retry_count = std::min<std::uint8_t>(offer.retry_count, 7);
  offer.rnr_retry_count = std::min<std::uint8_t>(offer.rnr_retry_count, 7);
  id.own.private_data = padded(offer.private_data, offer.private_data_len, capacity);
  offer.private_data = nullptr;
  offer.private_data_len = 0;
  id.own.parameters = offer;
  id.own.qp = state().queue_pair(offer.qp_num);
  return 0;
}

}  // namespace

std::size_t Id::request_capacity() const {
  const std::size_t ip_header = local.family == AF_IB ? 0 : 36;
  return (datagrams() ? 216 : 92) - ip_header;
}

extern "C" {

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const Call call("rdma_connect");
  auto& client = *static_cast<Id*>(id);
  if (const int code = client.refusal(call)) return cm_result(code);
  if (client.phase != Phase::route_resolved) return cm_result(EINVAL);
  if (const int code = make_offer(client, conn_param, client.request_capacity())) {
    return cm_result(code);
  }
  // Linux writes its header's version, zero, there even though AF_IB requests have no header.
  if (client.local.family == AF_IB) client.own.private_data.front() = std::byte{0};
  client.own.first_sequence = state().random.between(0, 0xffffff);
  send_request(client);
  return 0;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const Call call("rdma_accept");
  auto& server = *static_cast<Id*>(id);
  if (const int code = server.refusal(call)) return cm_result(code);
  if (server.phase != Phase::request_received) return cm_result(EINVAL);
  if (conn_param != nullptr && conn_param->private_data_len > server.reply_capacity()) {
    send_rejection(server, by_consumer, {});
    return cm_result(EINVAL);
  }
  if (const int code = make_offer(server, conn_param, server.reply_capacity())) {
    return cm_result(code);
  }
  server.own.parameters.retry_count = 0;
  if (id->qp != nullptr && !server.datagrams()) {
    if (const int code = ready_own_qp(server)) return cm_result(code);
  }
  server.deaf = false;
  send_reply(server);
  return 0;
}

int rdma_reject(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
  const Call call("rdma_reject");
  auto& rejecting = *static_cast<Id*>(id);
  if (const int code = rejecting.refusal(call)) return cm_result(code);
  const bool in_time =
      rejecting.phase >= Phase::request_sent && rejecting.phase <= Phase::reply_received;
  if (!in_time || rejecting.peer == nullptr || private_data_len > rejecting.rejection_capacity()) {
    return cm_result(EINVAL);
  }
  send_rejection(rejecting, by_consumer,
                 padded(private_data, private_data_len, rejecting.rejection_capacity()));
  return 0;
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  const Call call("rdma_set_local_ece");
  auto& offering = *static_cast<Id*>(id);
  if (!call.accepts(offering) || id->qp != nullptr || ece->vendor_id == 0 || ece->comp_mask != 0) {
    return cm_result(EINVAL);
  }
  if (offering.phase == Phase::request_sent || offering.phase == Phase::reply_sent) {
    return cm_result(call.misuse("the request or the reply has already gone"));
  }
  offering.own.ece = *ece;
  return 0;
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  const Call call("rdma_get_remote_ece");
  const auto& asking = *static_cast<Id*>(id);
  if (!call.accepts(asking) || id->qp != nullptr) return cm_result(EINVAL);
  *ece = asking.theirs.ece;
  return 0;
}

int rdma_establish(rdma_cm_id* id) {
  const Call call("rdma_establish");
  auto& client = *static_cast<Id*>(id);
  if (const int code = client.refusal(call)) return cm_result(code);
  if (id->qp != nullptr || client.phase != Phase::reply_received) return cm_result(EINVAL);
  send_ready(client);
  return 0;
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  const Call call("rdma_notify");
  auto& server = *static_cast<Id*>(id);
  if (const int code = server.refusal(call)) return cm_result(code);
  if (server.phase == Phase::established) return cm_result(EISCONN);
  if (event != IBV_EVENT_COMM_EST || server.phase != Phase::reply_sent) return cm_result(EINVAL);
  become_established(server);
  return 0;
}

int rdma_disconnect(rdma_cm_id* id) {
  const Call call("rdma_disconnect");
  auto& leaving = *static_cast<Id*>(id);
  if (leaving.alive) fail_own_qp(leaving);
  if (const int code = leaving.refusal(call)) return cm_result(code);
  if (!leaving.connecting) return cm_result(EINVAL);
  if (leaving.phase == Phase::established) send_disconnect(leaving);
  if (leaving.phase == Phase::disconnect_received) answer_disconnect(leaving);
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
