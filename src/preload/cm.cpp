// The functions of librdmacm that the library replaces. librdmacm calls most of them itself, for
// synchronous ids and rsockets, and its QPs go through the verbs beside this file.

#include <rdma/rsocket.h>

#include "preload/process.hpp"

using ibrelay::host::Process;
using ibrelay::preload::start;
using ibrelay::preload::tunnel;

extern "C" {

// librdmacm opens devices under a lock that the library's thread needs too. So each way into it
// starts the tunnel first.

rdma_event_channel* rdma_create_event_channel() {
  return start() ? IBRELAY_REAL(rdma_create_event_channel)() : nullptr;
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return start() ? IBRELAY_REAL(rdma_create_id)(channel, id, context, ps) : -1;
}

ibv_context** rdma_get_devices(int* num_devices) {
  return start() ? IBRELAY_REAL(rdma_get_devices)(num_devices) : nullptr;
}

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  return start() ? IBRELAY_REAL(rdma_getaddrinfo)(node, service, hints, res) : -1;
}

int rsocket(int domain, int type, int protocol) {
  return start() ? IBRELAY_REAL(rsocket)(domain, type, protocol) : -1;
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
  const auto real = IBRELAY_REAL(rdma_create_ep);
  if (!start()) return -1;
  if (tunnel() == nullptr || (res->ai_flags & RAI_PASSIVE) != 0)
    return real(id, res, pd, qp_init_attr);
  return tunnel()->calls.resolve(
      nullptr, res->ai_dst_addr, res->ai_port_space, [&](sockaddr* destination, rdma_cm_id*& made) {
        rdma_addrinfo changed = *res;
        if (destination != res->ai_dst_addr) {
          changed.ai_dst_addr = destination;
          changed.ai_dst_len =
              destination->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
          changed.ai_route_len = 0;
        }
        const int result = real(id, &changed, pd, qp_init_attr);
        if (result == 0) made = *id;
        return result;
      });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  const auto real = [&](sockaddr* destination, rdma_cm_id*& same) {
    return IBRELAY_REAL(rdma_resolve_addr)(same, src_addr, destination, timeout_ms);
  };
  return tunnel() != nullptr ? tunnel()->calls.resolve(id, dst_addr, id->ps, real)
                             : real(dst_addr, id);
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  const auto real = [&] { return IBRELAY_REAL(rdma_resolve_route)(id, timeout_ms); };
  return tunnel() != nullptr ? tunnel()->calls.resolve_route(id, real) : real();
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  if (Process* process = tunnel()) process->calls.announce_connect(id);
  return IBRELAY_REAL(rdma_connect)(id, conn_param);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  for (;;) {
    const int result = IBRELAY_REAL(rdma_get_cm_event)(channel, event);
    if (result != 0 || tunnel() == nullptr || tunnel()->calls.restore(**event)) return result;
    // Destroying the id of a request rejects it.
    rdma_cm_id* const unwanted = (*event)->id;
    rdma_ack_cm_event(*event);
    rdma_destroy_id(unwanted);
  }
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  const int result = IBRELAY_REAL(rdma_init_qp_attr)(id, qp_attr, qp_attr_mask);
  if (result == 0 && tunnel() != nullptr)
    tunnel()->calls.note_attributes(id, *qp_attr, *qp_attr_mask);
  return result;
}

int rdma_destroy_id(rdma_cm_id* id) {
  if (Process* process = tunnel()) process->calls.forget(id);
  return IBRELAY_REAL(rdma_destroy_id)(id);
}

}  // extern "C"
