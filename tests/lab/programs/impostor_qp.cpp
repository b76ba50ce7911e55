// Run under `ibrelay exec`, on a guest with a port on each fabric. One QP is offered under
// another's number, before or after their peer's offer, and writes to that peer. So does the true
// owner of the number, a little later. The program says whose writes have landed.

#include <chrono>
#include <cstdio>
#include <thread>

#include "ibrelay/verbs.hpp"

namespace {

using namespace ibrelay;
using namespace std::chrono_literals;

constexpr unsigned remote_write = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
constexpr std::uint8_t gid_index = 1;

struct Party {
  explicit Party(const char* device) : context(device) {
    qp.modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = remote_write, .port_num = 1},
              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  void connect_to(const Party& peer) const {
    ibv_ah_attr path{
        .grh = {.sgid_index = gid_index, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    ibv_query_gid(peer.context.get(), 1, gid_index, &path.grh.dgid);
    qp.modify({.qp_state = IBV_QPS_RTR,
               .path_mtu = IBV_MTU_1024,
               .dest_qp_num = peer.qp->qp_num,
               .ah_attr = path},
              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    qp.modify({.qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 6},
              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                  IBV_QP_MAX_QP_RD_ATOMIC);
    // The relay is to have this offer before the next.
    std::this_thread::sleep_for(1s);
  }

  /// Sets one of the peer's bytes to 1.
  void mark(const Party& peer, std::size_t index) {
    memory[0] = std::byte{1};
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(memory.data()), 1, region->lkey};
    ibv_send_wr request{.sg_list = &entry,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED,
                        .wr = {.rdma = {reinterpret_cast<std::uintptr_t>(&peer.memory.at(index)),
                                        peer.region->rkey}}};
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(qp.get(), &request, &refused))
      throw Error("ibv_post_send", code);
  }

  std::array<std::byte, 2> memory{};
  Context context;
  ProtectionDomain domain{context.get()};
  MemoryRegion region{domain, memory, remote_write};
  CompletionQueue cq{context.get(), 4};
  QueuePair qp{
      domain,
      {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC}};
};

}  // namespace

int main(int argc, char** argv) try {
  const bool is_before = argc > 1 && std::string_view(argv[1]) == "before";
  Party peer("rxe_b");
  Party owner("rxe_a");
  Party impostor("rxe_a");
  // The library takes the number from here, and the kernel does not.
  impostor.qp->qp_num = owner.qp->qp_num;

  if (!is_before) peer.connect_to(owner);
  impostor.connect_to(peer);
  impostor.mark(peer, 0);
  if (is_before) peer.connect_to(owner);
  owner.connect_to(peer);
  owner.mark(peer, 1);

  ibv_wc completion{};
  while (ibv_poll_cq(owner.cq.get(), 1, &completion) == 0) std::this_thread::sleep_for(10ms);
  if (peer.memory[0] != std::byte{0}) std::puts("the peer holds the impostor's write");
  if (peer.memory[1] != std::byte{0}) std::puts("the peer holds the owner's write");
  return peer.memory[0] == std::byte{0} && completion.status == IBV_WC_SUCCESS ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "impostor_qp: %s\n", error.what());
  return 1;
}
