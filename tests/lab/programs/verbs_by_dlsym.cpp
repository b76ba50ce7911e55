// Usage: verbs_by_dlsym
//
// Run under `ibrelay exec`, on a guest with a port on each fabric. It writes from one to the other.
// It is not linked to libibverbs, and finds every function with dlopen and dlsym.

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <stdexcept>

#define LOADED(name) reinterpret_cast<decltype(&(name))>(load(#name))

namespace {

constexpr int remote_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
constexpr std::uint8_t ipv4_gid = 1;

template <typename Result>
Result require(Result result, const char* what) {
  if (!result) throw std::runtime_error(what);
  return result;
}

void* load(const char* name) {
  static void* const library = require(dlopen("libibverbs.so.1", RTLD_NOW), "dlopen");
  return require(dlsym(library, name), name);
}

struct End {
  explicit End(ibv_device* device) {
    ibv_context* const context = require(LOADED(ibv_open_device)(device), "ibv_open_device");
    ibv_pd* const pd = require(LOADED(ibv_alloc_pd)(context), "ibv_alloc_pd");
    region = require(LOADED(ibv_reg_mr)(pd, memory.data(), memory.size(), remote_access), "MR");
    ibv_cq* const cq = require(LOADED(ibv_create_cq)(context, 4, nullptr, nullptr, 0), "CQ");
    ibv_qp_init_attr wanted{
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    qp = require(LOADED(ibv_create_qp)(pd, &wanted), "ibv_create_qp");
    modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = remote_access, .port_num = 1},
           IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    ibv_port_attr port{};
    LOADED(ibv_query_port)(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port));
    address = {.dlid = port.lid, .port_num = 1};
    if (port.lid != 0) return;
    address = {.grh = {.sgid_index = ipv4_gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    LOADED(ibv_query_gid)(context, 1, ipv4_gid, &address.grh.dgid);
  }

  void modify(ibv_qp_attr attributes, int mask) const {
    require(LOADED(ibv_modify_qp)(qp, &attributes, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
  }

  void connect_to(const End& peer) const {
    modify({.qp_state = IBV_QPS_RTR,
            .path_mtu = IBV_MTU_1024,
            .dest_qp_num = peer.qp->qp_num,
            .ah_attr = peer.address},
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    modify({.qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 6},
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
               IBV_QP_MAX_QP_RD_ATOMIC);
  }

  void write_to(const End& peer) const {
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(memory.data()),
                  static_cast<std::uint32_t>(memory.size()), region->lkey};
    ibv_send_wr request{
        .sg_list = &entry,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr = {.rdma = {reinterpret_cast<std::uintptr_t>(peer.memory.data()), peer.region->rkey}}};
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(qp, &request, &refused) == 0, "ibv_post_send");
    ibv_wc completion{};
    while (ibv_poll_cq(qp->send_cq, 1, &completion) == 0) usleep(10000);
    require(completion.status == IBV_WC_SUCCESS, LOADED(ibv_wc_status_str)(completion.status));
  }

  std::array<char, 20000> memory{};
  ibv_mr* region = nullptr;
  ibv_qp* qp = nullptr;
  ibv_ah_attr address{};
};

}  // namespace

int main() try {
  int count = 0;
  ibv_device** const devices = LOADED(ibv_get_device_list)(&count);
  require(count == 2, "this guest needs two devices");
  End writer(devices[0]);
  End target(devices[1]);
  writer.connect_to(target);
  target.connect_to(writer);
  writer.memory.fill(1);
  writer.write_to(target);
  if (writer.memory == target.memory) std::puts("the write has landed");
} catch (const std::exception& error) {
  std::fprintf(stderr, "verbs_by_dlsym: %s\n", error.what());
  return 1;
}
