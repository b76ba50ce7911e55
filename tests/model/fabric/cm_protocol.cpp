// The messages that connection managers exchange. Each may be lost; a request, a reply and a
// disconnect are repeated until they are answered.

#include "fabric/cm.hpp"

namespace ibrelay::model {
namespace {

constexpr int most_retries = 15;
constexpr Duration retry_interval = 4300ms;
constexpr Duration busy_peer_allowance = 66s;
constexpr Duration time_wait = 1s;

bool reaches(const Gid& from, const Gid& to) {
  const Port* source = state().port_with(from);
  const Port* destination = state().port_with(to);
  return source != nullptr && source->carries_traffic() && destination != nullptr &&
         destination->carries_traffic();
}

/// Sends a message between `id` and its peer, in either direction.
void carry(Id& id, Action on_arrival) {
  State& fabric = state();
  if (!reaches(id.local.gid, id.remote.gid)) return;
  if (fabric.random.percent(fabric.timing.cm_loss_percent)) return fabric.trace("CM message lost");
  id.last_arrival = std::max(id.last_arrival, fabric.now + fabric.delay(fabric.timing.cm));
  fabric.agenda.add(id.last_arrival, std::move(on_arrival));
}

void enter_time_wait(Id& id) {
  id.phase = Phase::closed;
  state().after(time_wait, [&id] { id.report(RDMA_CM_EVENT_TIMEWAIT_EXIT); });
}

void give_up(Id& id) {
  if (id.phase == Phase::disconnect_sent) {
    id.report(RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    enter_time_wait(id);
  } else {
    id.report(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    id.phase = Phase::closed;
  }
}

/// Sends a message again and again, for as long as `id` stays in its present phase.
void repeat(Id& id, void (*on_arrival)(Id& sender), int retries = most_retries) {
  carry(id, [&id, on_arrival] { on_arrival(id); });
  const bool patient = id.peer_is_busy && id.phase == Phase::request_sent;
  state().after(retry_interval + (patient ? busy_peer_allowance : 0s),
                [&id, on_arrival, retries, phase = id.phase] {
                  if (id.phase != phase) return;
                  retries > 0 ? repeat(id, on_arrival, retries - 1) : give_up(id);
                });
}

/// An event shows the peer's offer from the receiver's point of view.
void describe_offer(Event& event, const Offer& offer) {
  event.param.conn = offer.parameters;
  std::swap(event.param.conn.responder_resources, event.param.conn.initiator_depth);
}

void on_rejection(Id& id, RejectReason reason, const Bytes& private_data) {
  if (id.phase < Phase::request_sent || id.phase > Phase::disconnect_sent) return;
  id.report(id.datagrams() ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED, reason,
            private_data);
  id.phase = Phase::closed;
}

void carry_rejection(Id& via, Id& to, RejectReason reason, Bytes private_data = {}) {
  private_data.resize(to.rejection_capacity());
  carry(via, [&to, reason, private_data] { on_rejection(to, reason, private_data); });
}

void on_ready(Id& id) {
  if (id.phase == Phase::reply_sent) become_established(id);
}

void on_reply(Id& server) {
  Id& id = *server.peer;
  if (id.phase == Phase::request_sent) {
    id.theirs = server.own;
    if (id.datagrams()) {
      id.phase = Phase::closed;
      Event& event = id.report(RDMA_CM_EVENT_ESTABLISHED, 0, id.theirs.private_data);
      event.param.ud = {.ah_attr = id.path_to(id.remote.gid),
                        .qp_num = id.theirs.parameters.qp_num,
                        .qkey = RDMA_UDP_QKEY};
    } else {
      id.phase = Phase::reply_received;
      describe_offer(id.report(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, id.theirs.private_data),
                     id.theirs);
    }
  } else if (id.phase == Phase::established) {
    carry(id, [&server] { on_ready(server); });
  }
}

void on_repeated_request(Id& client, Id& server) {
  if (server.phase == Phase::request_received) {
    client.peer_is_busy = !client.datagrams();
  } else if (server.rejected_with) {
    carry_rejection(client, client, *server.rejected_with, server.rejection);
  } else if (server.datagrams() && server.phase == Phase::closed) {
    carry(server, [&server] { on_reply(server); });
  } else if (server.phase == Phase::closed) {
    carry_rejection(client, client, stale_connection);
  }
}

void on_request(Id& client) {
  if (client.peer != nullptr) return on_repeated_request(client, *client.peer);
  Port* port = state().port_with(client.remote.gid);
  if (port == nullptr || !port->carries_traffic()) return;
  Id* listener = listener_for(client, *port);
  if (listener == nullptr && has_other_listener(client, *port)) {
    return carry_rejection(client, client, client.datagrams() ? lookup_rejected : by_consumer);
  }
  if (listener == nullptr) {
    return carry_rejection(client, client, client.datagrams() ? lookup_unsupported : no_listener);
  }
  if (!client.datagrams() && listener->host->stale_rejections > 0) {
    --listener->host->stale_rejections;
    return carry_rejection(client, client, stale_connection);
  }
  if (listener->unfetched_requests >= listener->backlog) return;

  auto& id = state().make<Id>("CM id", *static_cast<EventChannel*>(listener->channel));
  id.channel = listener->channel;
  id.context = listener->context;
  id.ps = listener->ps;
  id.qp_type = client.qp_type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : client.qp_type;
  id.phase = Phase::request_received;
  id.deaf = id.connecting = true;
  id.local = client.remote;
  id.remote = client.local;
  // A native request has no field for the client's port.
  if (id.remote.family == AF_IB) id.remote.port = 0;
  id.type_of_service = client.type_of_service;
  id.service_level = client.service_level;
  id.theirs = client.own;
  id.own.first_sequence = state().random.between(0, 0xffffff);
  id.peer = &client;
  client.peer = &id;
  id.attach(*port);
  id.publish_addresses();
  if (const std::optional<Gid>& claimed = client.host->claimed_address) {
    Endpoint{id.remote.family, *claimed, id.remote.port}.store(id.route.addr.dst_storage, id.ps);
  }
  state().bindings.emplace(id.local.port, &id);

  ++listener->unfetched_requests;
  Event& event = id.report(RDMA_CM_EVENT_CONNECT_REQUEST, 0, id.theirs.private_data);
  event.listen_id = event.charged_to = listener;
  if (!id.datagrams()) describe_offer(event, id.theirs);
}

void on_disconnect_answer(Id& id) {
  if (id.phase != Phase::disconnect_sent) return;
  id.report(RDMA_CM_EVENT_DISCONNECTED);
  enter_time_wait(id);
}

void on_disconnect(Id& sender) {
  Id& id = *sender.peer;
  if (id.phase == Phase::established || id.phase == Phase::reply_sent ||
      id.phase == Phase::disconnect_sent) {
    id.phase = Phase::disconnect_received;
    id.report(RDMA_CM_EVENT_DISCONNECTED);
  } else if (id.phase >= Phase::closed) {
    carry(id, [&sender] { on_disconnect_answer(sender); });
  }
}

}  // namespace

void send_request(Id& id) {
  id.phase = Phase::request_sent;
  id.connecting = true;
  repeat(id, on_request);
}

void send_reply(Id& id) {
  id.phase = id.datagrams() ? Phase::closed : Phase::reply_sent;
  id.datagrams() ? carry(id, [&id] { on_reply(id); }) : repeat(id, on_reply);
}

void send_ready(Id& id) {
  id.phase = Phase::established;
  carry(id, [&id] { on_ready(*id.peer); });
}

void become_established(Id& id) {
  id.phase = Phase::established;
  id.report(RDMA_CM_EVENT_ESTABLISHED);
}

void send_rejection(Id& id, RejectReason reason, Bytes private_data) {
  id.rejection = std::move(private_data);
  id.phase = Phase::closed;
  id.rejected_with = id.datagrams() ? lookup_rejected : reason;
  carry_rejection(id, *id.peer, *id.rejected_with, id.rejection);
}

void send_disconnect(Id& id) {
  id.phase = Phase::disconnect_sent;
  repeat(id, on_disconnect);
}

void answer_disconnect(Id& id) {
  enter_time_wait(id);
  carry(id, [&id] { on_disconnect_answer(*id.peer); });
}

void abandon(Id& id) {
  switch (id.phase) {
    case Phase::request_sent:
      if (id.datagrams()) return;
      return carry(id, [&id] {
        if (id.peer != nullptr) on_rejection(*id.peer, cancelled, {});
      });
    case Phase::request_received:
    case Phase::reply_sent:
    case Phase::reply_received: return send_rejection(id, by_consumer, {});
    case Phase::established: return carry(id, [&id] { on_disconnect(id); });
    case Phase::disconnect_received: return answer_disconnect(id);
    default: return;
  }
}

}  // namespace ibrelay::model
