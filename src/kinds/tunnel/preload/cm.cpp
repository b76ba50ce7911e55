// The functions of librdmacm that the library replaces. Its work on ids is in cm_commands.cpp.

#include <rdma/rsocket.h>

#include <cstring>

#include "kinds/tunnel/preload/process.hpp"

using ibrelay::preload::start;
using ibrelay::preload::tunnel;

extern "C" {

// librdmacm opens devices under a lock that the library's thread needs too. To avoid a deadlock,
// each of its entry points starts the tunnel before that lock is taken.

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
  return start() ? IBRELAY_REAL(rdma_create_ep)(id, res, pd, qp_init_attr) : -1;
}

/// Where ibacm runs, librdmacm first asks it for a path to the id's peer. For a peer on the other
/// fabric ibacm would search until it timed out, so it is given a relay's address instead.
int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  sockaddr_storage& destination = id->route.addr.dst_storage;
  const sockaddr_storage peer = destination;
  const bool is_ip = peer.ss_family == AF_INET || peer.ss_family == AF_INET6;
  const std::optional<ibrelay::Address> relay =
      tunnel() != nullptr && is_ip
          ? tunnel()->calls.relay_of(ibrelay::Address(&id->route.addr.dst_addr))
          : std::nullopt;
  if (relay) std::memcpy(&destination, relay->get(), sizeof(destination));
  const int result = IBRELAY_REAL(rdma_resolve_route)(id, timeout_ms);
  if (relay) destination = peer;
  return result;
}

}  // extern "C"
