// Usage: like_nccl [SERVER]
//
// Uses verbs as NCCL's network plugin does: every function through dlopen and dlvsym, memory with
// relaxed ordering, a write and then one with immediate data into a receive that has no
// buffer, and a read through a QP connected to itself to flush what came.

#include <dlfcn.h>
#include <fmt/core.h>
#include <infiniband/verbs.h>

#include <numeric>
#include <thread>

#include "support/rendezvous.hpp"

#define LOADED(name, version) reinterpret_cast<decltype(&(name))>(load(#name, version))

namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void* load(const char* name, const char* version, const char* library = "libibverbs.so.1") {
  void* const found = dlvsym(dlopen(library, RTLD_NOW), name, version);
  require(found != nullptr, name);
  return found;
}

struct Card {
  ibv_gid gid;
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t qp_number;
  /// Zero on RoCE.
  std::uint16_t lid;
};

ibv_qp* make_qp(ibv_pd* pd, ibv_cq* cq) {
  ibv_qp_init_attr wanted{
      .send_cq = cq, .recv_cq = cq, .cap = {512, 256, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* const qp = LOADED(ibv_create_qp, "IBVERBS_1.1")(pd, &wanted);
  require(qp != nullptr, "ibv_create_qp");
  return qp;
}

void connect_qp(ibv_qp* qp, const Card& peer) {
  const auto modify = [qp](ibv_qp_attr attributes, int mask) {
    require(LOADED(ibv_modify_qp, "IBVERBS_1.1")(qp, &attributes, mask | IBV_QP_STATE) == 0,
            "ibv_modify_qp");
  };
  modify({.qp_state = IBV_QPS_INIT,
          .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
          .port_num = 1},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  modify({.qp_state = IBV_QPS_RTR,
          .path_mtu = IBV_MTU_4096,
          .dest_qp_num = peer.qp_number,
          .ah_attr = {.grh = {.dgid = peer.gid, .sgid_index = peer.lid == 0, .hop_limit = 255},
                      .dlid = peer.lid,
                      .is_global = peer.lid == 0,
                      .port_num = 1},
          .max_dest_rd_atomic = 1,
          .min_rnr_timer = 12},
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
  modify(
      {.qp_state = IBV_QPS_RTS, .max_rd_atomic = 1, .timeout = 20, .retry_cnt = 7, .rnr_retry = 7},
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
          IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_wc await_completion(ibv_cq* cq) {
  ibv_wc completion{};
  while (ibv_poll_cq(cq, 1, &completion) == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
  return completion;
}

void post(ibv_qp* qp, ibv_wr_opcode opcode, ibv_sge entry, const Card& target, unsigned flags) {
  ibv_send_wr request{.sg_list = &entry,
                      .num_sge = 1,
                      .opcode = opcode,
                      .send_flags = flags,
                      .wr = {.rdma = {target.address, target.key}}};
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(qp, &request, &refused) == 0, "ibv_post_send");
}

void run(const char* server) {
  ibv_device* const device = LOADED(ibv_get_device_list, "IBVERBS_1.1")(nullptr)[0];
  using Question = bool (*)(ibv_device*);
  Dl_info home{};
  void* const is_supported = load("mlx5dv_is_supported", "MLX5_1.8", "libmlx5.so.1");
  dladdr(is_supported, &home);
  fmt::print("mlx5dv_is_supported={} from {}\n", reinterpret_cast<Question>(is_supported)(device),
             home.dli_fname);
  ibv_context* const context = LOADED(ibv_open_device, "IBVERBS_1.1")(device);
  require(context != nullptr, "ibv_open_device");
  ibv_pd* const pd = LOADED(ibv_alloc_pd, "IBVERBS_1.1")(context);
  ibv_cq* const cq = LOADED(ibv_create_cq, "IBVERBS_1.1")(context, 1024, nullptr, nullptr, 0);

  std::vector<std::uint32_t> expected(300'000);
  std::iota(expected.begin(), expected.end(), 7);
  std::vector<std::uint32_t> memory =
      server != nullptr ? expected : std::vector<std::uint32_t>(expected.size());
  const auto size = static_cast<std::uint32_t>(memory.size() * sizeof(std::uint32_t));
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const ibv_mr* region = LOADED(ibv_reg_mr_iova2, "IBVERBS_1.8")(
      pd, memory.data(), size, address,
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
          IBV_ACCESS_RELAXED_ORDERING);
  require(region != nullptr, "ibv_reg_mr_iova2");

  ibv_qp* const qp = make_qp(pd, cq);
  ibv_qp* const flush_qp = make_qp(pd, cq);
  ibv_port_attr port{};
  require(ibv_query_port(context, 1, &port) == 0, "ibv_query_port");
  Card own{{}, address, region->rkey, qp->qp_num, port.lid};
  require(LOADED(ibv_query_gid, "IBVERBS_1.1")(context, 1, own.lid == 0, &own.gid) == 0,
          "ibv_query_gid");
  const lab::Rendezvous link(server, 18602);
  const Card peer = link.trade(own);
  connect_qp(qp, peer);
  own.qp_number = flush_qp->qp_num;
  connect_qp(flush_qp, own);

  if (server != nullptr) {
    post(qp, IBV_WR_RDMA_WRITE, {address, size, region->lkey}, peer, 0);
    post(qp, IBV_WR_RDMA_WRITE_WITH_IMM, {address, size, region->lkey}, peer, IBV_SEND_SIGNALED);
    await_completion(cq);
  } else {
    ibv_recv_wr receive{};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(qp, &receive, &refused) == 0, "ibv_post_recv");
    fmt::print("byte_len={}\n", await_completion(cq).byte_len);
    post(flush_qp, IBV_WR_RDMA_READ, {address, 1, region->lkey}, own, IBV_SEND_SIGNALED);
    require(await_completion(cq).qp_num == flush_qp->qp_num, "the flush has another QP's number");
    require(memory == expected, "the data is wrong");
  }
  link.meet();
}

}  // namespace

int main(int count, char** arguments) try {
  run(count > 1 ? arguments[1] : nullptr);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "like_nccl: %s\n", error.what());
  return 1;
}
