// Posting work. Any request of a chain may fail, and those before it stay posted.

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

template <typename Request>
std::span<const ibv_sge> entries_of(const Request& request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

template <typename Request, typename Post>
int post_chain(Request* request, Request** refused, Post post) {
  for (; request != nullptr; request = request->next) {
    if (const int code = post(*request)) {
      *refused = request;
      return code;
    }
  }
  return 0;
}

Bytes inline_payload(std::span<const ibv_sge> entries) {
  Bytes payload;
  for (const ibv_sge& entry : entries) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carry addresses as integers
    const auto* start = reinterpret_cast<const std::byte*>(entry.addr);
    payload.insert(payload.end(), start, start + entry.length);
  }
  return payload;
}

int check_send(const Call& call, const Qp& qp, const ibv_send_wr& request) {
  const bool failed = qp.current_state() == IBV_QPS_ERR;
  if (qp.current_state() != IBV_QPS_RTS && !failed) return call.misuse("the QP is not ready");
  if (qp.send_slots.used == qp.send_slots.capacity) return call.misuse("the queue is full", ENOMEM);
  if (entries_of(request).size() > qp.attributes.cap.max_send_sge) {
    return call.misuse("too many scatter-gather entries");
  }
  if (fetches(request.opcode) && qp.attributes.max_rd_atomic == 0 && !failed) {
    return call.misuse("a read or an atomic was posted with max_rd_atomic 0");
  }
  if (qp.qp_type != IBV_QPT_UD) return 0;
  if (request.opcode != IBV_WR_SEND && request.opcode != IBV_WR_SEND_WITH_IMM) {
    return call.misuse("a datagram QP can only send");
  }
  const auto* path = static_cast<const Ah*>(request.wr.ud.ah);
  if (path == nullptr || !path->alive || path->pd != qp.pd) {
    return call.misuse("the address handle is missing, destroyed or of another PD");
  }
  return 0;
}

int post_one_send(const Call& call, Qp& qp, const ibv_send_wr& request) {
  if (const int code = check_send(call, qp, request)) return code;
  if (call.intercepted(*qp.host, &qp)) return ENOMEM;
  SendWork work{.request = request};
  qp.has_had_fence |= qp.qp_type == IBV_QPT_RC && (request.send_flags & IBV_SEND_FENCE) != 0;
  if (qp.current_state() == IBV_QPS_ERR) {
    qp.flush_soon();
  } else if ((request.send_flags & IBV_SEND_INLINE) != 0) {
    work.payload = inline_payload(entries_of(request));
    if (work.payload.size() > qp.attributes.cap.max_inline_data) {
      return call.misuse("too long to send inline");
    }
  } else if (qp.has_had_fence) {
    work.unclaimed.emplace(entries_of(request).begin(), entries_of(request).end());
  } else {
    work.claim(qp.pd, entries_of(request));
  }
  ++qp.send_slots.used;
  qp.sends.push_back(std::move(work));
  return 0;
}

int post_send(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr** refused) {
  const Call call("ibv_post_send");
  auto& qp = *static_cast<Qp*>(handle);
  qp.note_poster();
  const int code = post_chain(chain, refused, [&](const ibv_send_wr& request) {
    return call.accepts(qp) ? post_one_send(call, qp, request) : EINVAL;
  });
  qp.qp_type == IBV_QPT_UD ? send_datagrams(qp) : send_reliably(qp);
  return code;
}

/// Without a `pd` the request will only be flushed, so its memory stays the program's.
int post_one_receive(const Call& call, ReceiveQueue& queue, const ibv_pd* pd,
                     const ibv_recv_wr& request) {
  if (queue.slots.used == queue.slots.capacity) return call.misuse("the queue is full", ENOMEM);
  if (entries_of(request).size() > queue.max_sge) {
    return call.misuse("too many scatter-gather entries");
  }
  ++queue.slots.used;
  queue.posted.push_back({.id = request.wr_id});
  if (pd != nullptr) {
    queue.posted.back().buffer.claim(pd, entries_of(request), Buffer::Use::device_writes);
  }
  wake_senders(queue);
  return 0;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  const Call call("ibv_post_recv");
  auto& qp = *static_cast<Qp*>(handle);
  qp.note_poster();
  return post_chain(chain, refused, [&](const ibv_recv_wr& request) {
    if (!call.accepts(qp)) return EINVAL;
    if (qp.current_state() == IBV_QPS_RESET) return call.misuse("the QP is still in RESET");
    if (qp.srq != nullptr) return call.misuse("the QP uses a shared receive queue");
    if (call.intercepted(*qp.host, &qp)) return ENOMEM;
    const bool failed = qp.current_state() == IBV_QPS_ERR;
    if (failed && state().quirks.flushes_late_receives) qp.flush_soon();
    return post_one_receive(call, qp.receives, failed ? nullptr : qp.pd, request);
  });
}

int post_srq_recv(ibv_srq* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  const Call call("ibv_post_srq_recv");
  auto& srq = *static_cast<Srq*>(handle);
  return post_chain(chain, refused, [&](const ibv_recv_wr& request) {
    if (!call.accepts(srq)) return EINVAL;
    if (call.intercepted(*srq.host)) return ENOMEM;
    return post_one_receive(call, srq.queue, srq.pd, request);
  });
}

}  // namespace

void SendWork::claim(const ibv_pd* pd, std::span<const ibv_sge> entries) {
  const bool is_filled = fetches(request.opcode);
  buffer.claim(pd, entries, is_filled ? Buffer::Use::device_writes : Buffer::Use::device_reads);
  if (!is_filled) payload = buffer.read();
}

void install_posting_operations(Context& context) {
  context.context.ops.post_send = post_send;
  context.context.ops.post_recv = post_recv;
  context.context.ops.post_srq_recv = post_srq_recv;
}

}  // namespace ibrelay::model
