#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "ibrelay/verbs.hpp"

namespace ibrelay::lab {

/// A QP with memory of its own, for a program that connects two devices of one guest by hand.
class HandMadeQp {
 public:
  static constexpr unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

  /// Other ways to make the region and the QP than the usual verbs.
  struct Makers {
    std::function<ibv_mr*(ibv_pd*, std::size_t size)> region;
    std::function<ibv_qp*(ibv_context*, ibv_qp_init_attr_ex&)> qp;
  };

  HandMadeQp(const std::string& device, std::size_t size, const Makers& makers = {})
      : context_(device),
        own_memory_(size),
        region_(makers.region ? makers.region(domain_.get(), size)
                              : ibv_reg_mr(domain_.get(), own_memory_.data(), size, access),
                "ibv_reg_mr") {
    ibv_qp_init_attr_ex wanted{.send_cq = cq_.get(),
                               .recv_cq = cq_.get(),
                               .cap = {1, 1, 1, 1},
                               .qp_type = IBV_QPT_RC,
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = domain_.get()};
    qp = {makers.qp ? makers.qp(context_.get(), wanted) : ibv_create_qp_ex(context_.get(), &wanted),
          "ibv_create_qp"};
    qp.modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = access, .port_num = 1},
              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  [[nodiscard]] std::span<std::byte> memory() const {
    return {static_cast<std::byte*>(region_->addr), region_->length};
  }

  void connect_to(const HandMadeQp& peer) const {
    constexpr std::uint8_t ipv4_gid = 1;
    ibv_ah_attr path{.dlid = peer.context_.query_port(1).lid, .port_num = 1};
    if (path.dlid == 0) {
      path = {.grh = {.sgid_index = ipv4_gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
      ibv_query_gid(peer.context_.get(), 1, ipv4_gid, &path.grh.dgid);
    }
    qp.modify({.qp_state = IBV_QPS_RTR,
               .path_mtu = IBV_MTU_1024,
               .dest_qp_num = peer.qp->qp_num,
               .ah_attr = path},
              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    qp.modify({.qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 6},
              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                  IBV_QP_MAX_QP_RD_ATOMIC);
  }

  /// Sets so many of the peer's bytes to 1, from `offset` on.
  void mark(const HandMadeQp& peer, std::size_t offset, std::uint32_t length) const {
    std::ranges::fill(memory(), std::byte{1});
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(region_->addr), length, region_->lkey};
    ibv_send_wr request{.sg_list = &entry,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED,
                        .wr = {.rdma = {reinterpret_cast<std::uintptr_t>(&peer.memory()[offset]),
                                        peer.region_->rkey}}};
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(qp.get(), &request, &refused))
      throw Error("ibv_post_send", code);
  }

  /// Throws unless the write has succeeded.
  void await_completion() const {
    ibv_wc completion{};
    while (ibv_poll_cq(cq_.get(), 1, &completion) == 0) usleep(10000);
    if (completion.status != IBV_WC_SUCCESS)
      throw std::runtime_error(ibv_wc_status_str(completion.status));
  }

 private:
  Context context_;
  ProtectionDomain domain_{context_.get()};
  std::vector<std::byte> own_memory_;
  Owner<ibv_mr, ibv_dereg_mr> region_;
  CompletionQueue cq_{context_.get(), 4};

 public:
  QueuePair qp;
};

/// The names of the guest's two devices.
inline std::array<std::string, 2> both_devices() {
  int count = 0;
  const Owner<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count),
                                                      "ibv_get_device_list");
  if (count < 2) throw std::runtime_error("this guest needs two devices");
  return {list.get()[0]->name, list.get()[1]->name};
}

}  // namespace ibrelay::lab
