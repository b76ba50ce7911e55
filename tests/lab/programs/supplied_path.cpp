// Usage: supplied_path SERVER
//
// Gives an id its path with rdma_set_option, as librdmacm does where ibacm runs. The path is empty,
// which the kernel refuses, so the route is resolved only if the tunnel's library has replaced it.

#include <infiniband/sa.h>

#include <cstdio>

#include "ibrelay/cm.hpp"

int main(int argc, char** argv) try {
  using namespace ibrelay;
  Address server = Address::resolve(argc > 1 ? argv[1] : "", 7471).front();
  const auto check = [](int result, const char* call) {
    if (result != 0) throw Error(call, errno);
  };
  rdma_event_channel* const channel = rdma_create_event_channel();
  check(channel == nullptr, "rdma_create_event_channel");
  const auto await = [&](rdma_cm_event_type wanted) {
    rdma_cm_event* event = nullptr;
    check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
    if (event->event != wanted) throw std::runtime_error(rdma_event_str(event->event));
    rdma_ack_cm_event(event);
  };

  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  check(rdma_resolve_addr(id, nullptr, server.get(), 5000), "rdma_resolve_addr");
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  ibv_path_data path{};
  check(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)),
        "rdma_set_option");
  await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  std::printf("the peer is %s\n", Address(rdma_get_peer_addr(id)).to_string().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "supplied_path: %s\n", error.what());
  return 1;
}
