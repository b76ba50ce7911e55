// The kernel driver's answers, as a ConnectX-6 would give them.

#include "pretend_card/commands.hpp"

#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <sys/eventfd.h>

#include <cstring>
#include <map>

#include "pretend_card/kernel.hpp"

namespace ibrelay::pretend_card {
namespace {

/// A QP's handle is its user index, with this bit if it scatters to completions.
constexpr std::uint32_t scatter_bit = 1U << 31;
constexpr std::uint32_t doorbell_registers = 16;

std::map<std::uint32_t, std::uint32_t> events_by_cq;
std::uint32_t max_cqe = (1 << 22) - 1;
std::uint32_t last_handle = 0;
std::uint32_t last_qp_number = 0x100;

/// A command has a part for every driver and then one for this driver, and so has its response.
class Command {
 public:
  explicit Command(std::span<const std::byte> bytes) {
    const auto& header = *reinterpret_cast<const ib_uverbs_cmd_hdr*>(bytes.data());
    number_ = header.command & IB_USER_VERBS_CMD_COMMAND_MASK;
    is_extended_ = number_ != header.command;
    request_ = bytes.data() + sizeof(header);
    if (header.out_words == 0) return;
    std::memcpy(static_cast<void*>(&response_), request_, sizeof(std::uint64_t));
    std::size_t response_size = header.out_words * std::size_t{4};
    if (is_extended_) {
      const auto& more = *reinterpret_cast<const ib_uverbs_ex_cmd_hdr*>(request_);
      request_ += sizeof(more);
      common_request_size_ = header.in_words * std::size_t{8};
      common_response_size_ = header.out_words * std::size_t{8};
      response_size = common_response_size_ + more.provider_out_words * std::size_t{8};
    }
    std::memset(response_, 0, response_size);
  }

  [[nodiscard]] std::uint32_t number() const { return number_; }
  [[nodiscard]] bool is_extended() const { return is_extended_; }

  template <typename Common>
  [[nodiscard]] const Common& request() const {
    return *reinterpret_cast<const Common*>(request_);
  }
  template <typename Common>
  [[nodiscard]] Common& response() const {
    return *reinterpret_cast<Common*>(response_);
  }
  template <typename Own, typename Common>
  [[nodiscard]] const Own& own_request() const {
    return *reinterpret_cast<const Own*>(request_ +
                                         (is_extended_ ? common_request_size_ : sizeof(Common)));
  }
  template <typename Own, typename Common>
  [[nodiscard]] Own& own_response() const {
    return *reinterpret_cast<Own*>(response_ +
                                   (is_extended_ ? common_response_size_ : sizeof(Common)));
  }

 private:
  std::uint32_t number_;
  bool is_extended_;
  const std::byte* request_;
  std::byte* response_ = nullptr;
  std::size_t common_request_size_ = 0;
  std::size_t common_response_size_ = 0;
};

/// A channel's event is eight bytes, as is what an eventfd gives.
std::uint32_t silent_descriptor() { return static_cast<std::uint32_t>(eventfd(0, EFD_CLOEXEC)); }

void get_context(const Command& command) {
  auto& common = command.response<ib_uverbs_get_context_resp>();
  common.async_fd = silent_descriptor();
  common.num_comp_vectors = 8;
  auto& own = command.own_response<mlx5_ib_alloc_ucontext_resp, ib_uverbs_get_context_resp>();
  own.qp_tab_size = 1 << 18;
  own.bf_reg_size = 512;
  own.tot_bfregs = doorbell_registers;
  own.num_dyn_bfregs = 1024;
  own.log_uar_size = 12;
  own.num_uars_per_page = 1;
  own.cache_line_size = 64;
  own.max_sq_desc_sz = 1024;
  own.max_rq_desc_sz = 512;
  own.max_send_wqebb = own.max_recv_wr = own.max_srq_recv_wr = 1 << 15;
  own.num_ports = 1;
  own.cqe_version = 1;
}

void query_device(const Command& command) {
  auto& limits = command.response<ib_uverbs_query_device_resp>();
  limits.vendor_id = 0x02c9;
  limits.phys_port_cnt = 1;
  limits.max_qp_wr = 1 << 15;
  limits.max_sge = 30;
  limits.max_cqe = max_cqe;
  limits.atomic_cap = IBV_ATOMIC_HCA;
}

void query_port(const Command& command) {
  auto& port = command.response<ib_uverbs_query_port_resp>();
  port.link_layer = IBV_LINK_LAYER_INFINIBAND;
  port.active_mtu = IBV_MTU_4096;
}

void create_cq(const Command& command) {
  auto& common = command.response<ib_uverbs_create_cq_resp>();
  common.cq_handle = ++last_handle;
  common.cqe = command.is_extended() ? command.request<ib_uverbs_ex_create_cq>().cqe
                                     : command.request<ib_uverbs_create_cq>().cqe;
  command.own_response<mlx5_ib_create_cq_resp, ib_uverbs_create_cq_resp>().cqn = last_handle;
}

void create_qp(const Command& command) {
  const auto& wanted = command.own_request<mlx5_ib_create_qp, ib_uverbs_create_qp>();
  auto& common = command.response<ib_uverbs_create_qp_resp>();
  common.qpn = ++last_qp_number;
  common.qp_handle =
      wanted.uidx | ((wanted.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0 ? scatter_bit : 0);
  common.max_send_sge = common.max_recv_sge = 1;
  // QPs outside a thread domain take turns at the registers that are shared.
  const bool has_own = (wanted.flags & MLX5_QP_FLAG_BFREG_INDEX) != 0;
  command.own_response<mlx5_ib_create_qp_resp, ib_uverbs_create_qp_resp>().bfreg_index =
      has_own ? wanted.bfreg_index : 1 + common.qpn % (doorbell_registers - 5);
}

/// A domain's regions share one key, so that checking a request's key takes one comparison.
void register_region(const Command& command) {
  const std::uint32_t key = command.request<ib_uverbs_reg_mr>().pd_handle;
  auto& region = command.response<ib_uverbs_reg_mr_resp>();
  region.mr_handle = ++last_handle;
  region.lkey = region.rkey = key;
}

}  // namespace

bool answer_command(std::span<const std::byte> bytes) {
  const Command command(bytes);
  switch (command.number()) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: get_context(command); return true;
    case IB_USER_VERBS_CMD_QUERY_DEVICE: query_device(command); return true;
    case IB_USER_VERBS_CMD_CREATE_CQ: create_cq(command); return true;
    case IB_USER_VERBS_CMD_CREATE_QP: create_qp(command); return true;
    case IB_USER_VERBS_CMD_REG_MR: register_region(command); return true;
    case IB_USER_VERBS_CMD_QUERY_PORT: query_port(command); return true;
    case IB_USER_VERBS_CMD_ALLOC_PD:
      command.response<ib_uverbs_alloc_pd_resp>().pd_handle = ++last_handle;
      return true;
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      command.response<ib_uverbs_create_comp_channel_resp>().fd = silent_descriptor();
      return true;
    case IB_USER_VERBS_CMD_DESTROY_CQ:
      command.response<ib_uverbs_destroy_cq_resp>().comp_events_reported =
          events_by_cq[command.request<ib_uverbs_destroy_cq>().cq_handle];
      return true;
    case IB_USER_VERBS_CMD_MODIFY_QP:
    case IB_USER_VERBS_CMD_DESTROY_QP:
    case IB_USER_VERBS_CMD_DEREG_MR:
    case IB_USER_VERBS_CMD_DEALLOC_PD: return true;
    default: return false;
  }
}

void limit_cq_size(int entries) { max_cqe = static_cast<std::uint32_t>(entries); }

void give_event(ibv_cq* cq) {
  ++events_by_cq[cq->handle];
  eventfd_write(cq->channel->fd, reinterpret_cast<std::uintptr_t>(cq));
}

QpIdentity identity_of(const ibv_qp* qp) { return {qp->qp_num, qp->handle & ~scatter_bit}; }

bool scatters_to_completions(const ibv_qp* qp) { return (qp->handle & scatter_bit) != 0; }

}  // namespace ibrelay::pretend_card
