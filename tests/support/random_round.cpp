#include "support/random_round.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "model/fabric/random.hpp"

namespace ibrelay::random_verbs {
namespace {

constexpr std::uint64_t first_receive_id = 1000;
constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

void check(int code, const char* call) {
  if (code != 0) throw Error(call, code);
}

template <typename Object>
Object* made(Object* object, const char* call) {
  check(object == nullptr ? errno : 0, call);
  return object;
}

}  // namespace

ibv_gid Verbs::gid(ibv_context* context, int index) {
  ibv_gid found{};
  ibv_query_gid(context, 1, index, &found);
  return found;
}

Round::Round(const Port& port, const Plan& plan, std::size_t side)
    : port_(port),
      plan_(plan),
      side_(side),
      own_(plan.sides.at(side)),
      is_extended_(plan.uses_extended_verbs && port.has_extended_qps),
      memory_(own_.memory_size),
      domain_(port.context),
      channel_(port.context) {
  model::Random random(2 * plan.seed + side);
  std::generate(memory_.begin() + Plan::atomic_bytes, memory_.end(), [&] { return random.next(); });
  const auto reg_mr = [&](unsigned access) {
    return made(port_.verbs.reg_mr(domain_.get(), memory_.data(), memory_.size(), access),
                "ibv_reg_mr");
  };
  // As in libfabric and NCCL, what a read fills has no remote access.
  private_region_ = reg_mr(IBV_ACCESS_LOCAL_WRITE);
  region_ = reg_mr(IBV_ACCESS_LOCAL_WRITE | remote_access);
  make_queues();
  const bool forbids = plan.fault == Fault::forbidden_by_qp;
  check(
      port_.verbs.modify_qp(
          qp_,
          {.qp_state = IBV_QPS_INIT, .qp_access_flags = forbids ? 0 : remote_access, .port_num = 1},
          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
      "ibv_modify_qp");
  post_receives();
}

void Round::make_queues() {
  const auto receives = static_cast<std::uint32_t>(own_.receives.size() + 1);
  if (plan_.uses_extended_verbs && port_.has_extended_cqs) {
    ibv_cq_init_attr_ex wanted{
        .cqe = plan_.depth + receives,
        .channel = channel_.get(),
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM};
    extended_cq_ = made(ibv_create_cq_ex(port_.context, &wanted), "ibv_create_cq_ex");
    cq_ = ibv_cq_ex_to_cq(extended_cq_);
  } else {
    cq_ = made(ibv_create_cq(port_.context, static_cast<int>(plan_.depth + receives), nullptr,
                             channel_.get(), 0),
               "ibv_create_cq");
  }
  if (ibv_srq_init_attr wanted{.attr = {receives, Plan::most_entries}}; plan_.uses_srq) {
    srq_ = made(ibv_create_srq(domain_.get(), &wanted), "ibv_create_srq");
  }
  const ibv_qp_cap capacity{plan_.depth, receives, Plan::most_entries, Plan::most_entries,
                            Plan::most_inline_bytes};
  if (!is_extended_) {
    ibv_qp_init_attr wanted{nullptr, cq_, cq_, srq_, capacity, IBV_QPT_RC, plan_.signals_all};
    qp_ = made(port_.verbs.create_qp(domain_.get(), &wanted), "ibv_create_qp");
    return;
  }
  constexpr std::uint64_t up_to_fetch_and_add = 2 * IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD - 1;
  ibv_qp_init_attr_ex wanted{.send_cq = cq_,
                             .recv_cq = cq_,
                             .srq = srq_,
                             .cap = capacity,
                             .qp_type = IBV_QPT_RC,
                             .sq_sig_all = plan_.signals_all,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = domain_.get(),
                             .send_ops_flags = up_to_fetch_and_add};
  qp_ = made(ibv_create_qp_ex(port_.context, &wanted), "ibv_create_qp_ex");
}

Round::~Round() {
  if (qp_ != nullptr) port_.verbs.destroy_qp(qp_);
  if (srq_ != nullptr) ibv_destroy_srq(srq_);
  channel_.clear();
  port_.verbs.destroy_cq(cq_);
  for (ibv_mr* region : {region_, private_region_}) port_.verbs.dereg_mr(region);
}

std::vector<ibv_sge> Round::entries_for(const std::vector<Range>& ranges) const {
  std::vector<ibv_sge> entries;
  entries.reserve(ranges.size());
  for (const auto [offset, length] : ranges) {
    entries.push_back(
        {reinterpret_cast<std::uintptr_t>(&memory_[offset]), length, private_region_->lkey});
  }
  return entries;
}

void Round::post_receives() {
  for (std::uint64_t id = first_receive_id; const std::vector<Range>& ranges : own_.receives) {
    std::vector<ibv_sge> entries = entries_for(ranges);
    ibv_recv_wr request{id++, nullptr, entries.data(), static_cast<int>(entries.size())};
    ibv_recv_wr* refused = nullptr;
    check(srq_ != nullptr ? ibv_post_srq_recv(srq_, &request, &refused)
                          : ibv_post_recv(qp_, &request, &refused),
          "ibv_post_recv");
  }
}

Card Round::card() const {
  ibv_port_attr attributes{};
  check(ibv_query_port(port_.context, 1, &attributes), "ibv_query_port");
  const bool is_infiniband = attributes.link_layer == IBV_LINK_LAYER_INFINIBAND;
  return {port_.verbs.gid(port_.context, is_infiniband ? 0 : port_.gid_index),
          reinterpret_cast<std::uintptr_t>(memory_.data()),
          qp_->qp_num,
          region_->rkey,
          private_region_->rkey,
          is_infiniband ? attributes.lid : 0U};
}

void Round::connect(const Card& peer) {
  peer_ = peer;
  const auto psn_of = [&](std::size_t side) {
    return static_cast<std::uint32_t>(plan_.seed * 977 + side) & 0xffffff;
  };
  const bool by_lid = peer.lid != 0;
  const ibv_ah_attr path{.grh = {.dgid = peer.gid,
                                 .sgid_index = by_lid ? std::uint8_t{0} : port_.gid_index,
                                 .hop_limit = 64},
                         .dlid = static_cast<std::uint16_t>(peer.lid),
                         .is_global = !by_lid || plan_.seed % 3 == 0,
                         .port_num = 1};
  check(port_.verbs.modify_qp(qp_,
                              {.qp_state = IBV_QPS_RTR,
                               .path_mtu = IBV_MTU_4096,
                               .rq_psn = psn_of(1 - side_),
                               .dest_qp_num = peer.qp_number,
                               .ah_attr = path,
                               .max_dest_rd_atomic = 4,
                               .min_rnr_timer = 12},
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
        "ibv_modify_qp");
  // A program that only answers may stay in RTR.
  if (own_.requests.empty()) return;
  // About 17 ms for a dead peer, and else 4 s, which even a starved guest meets.
  const std::uint8_t timeout = plan_.fault == Fault::dead_peer ? 12 : 20;
  check(port_.verbs.modify_qp(qp_,
                              {.qp_state = IBV_QPS_RTS,
                               .sq_psn = psn_of(side_),
                               .max_rd_atomic = 4,
                               .timeout = timeout,
                               .retry_cnt = 3,
                               .rnr_retry = 2},
                              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
        "ibv_modify_qp");
}

void Round::begin() {
  if (plan_.fault == Fault::dead_peer && side_ == 1) {
    check(port_.verbs.destroy_qp(std::exchange(qp_, nullptr)), "ibv_destroy_qp");
  }
}

ibv_send_wr Round::request_for(std::size_t index, std::vector<ibv_sge>& entries) const {
  const Request& planned = own_.requests[index];
  const Fault fault = index == plan_.faulty ? plan_.fault : Fault::none;
  entries = entries_for(planned.local);
  if (fault == Fault::wrong_local_key) entries.back().lkey ^= 0x7fff00;
  std::uint64_t address = peer_.address + planned.remote_offset;
  if (fault == Fault::past_the_region) address = peer_.address + plan_.sides[1].memory_size - 1;
  std::uint32_t key = fault == Fault::forbidden_by_region ? peer_.private_key : peer_.key;
  if (fault == Fault::wrong_remote_key) key ^= 0x7fff00;

  ibv_send_wr request{.wr_id = index,
                      .sg_list = entries.data(),
                      .num_sge = static_cast<int>(entries.size()),
                      .opcode = planned.opcode,
                      .send_flags = planned.flags,
                      .imm_data = planned.value,
                      .wr = {.rdma = {address, key}}};
  if (planned.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP)
    request.wr.atomic = {address, planned.value, index % 3, key};
  return request;
}

void Round::post(std::size_t end) {
  if (posted_ >= end) return;
  std::vector<std::vector<ibv_sge>> entries(end - posted_);
  std::vector<ibv_send_wr> chain(entries.size());
  for (std::size_t index = 0; index < chain.size(); ++index) {
    chain[index] = request_for(posted_++, entries[index]);
    if (index != 0) chain[index - 1].next = &chain[index];
  }
  if (ibv_send_wr* refused = nullptr; !is_extended_) {
    return check(ibv_post_send(qp_, chain.data(), &refused), "ibv_post_send");
  }
  auto* const extended = reinterpret_cast<ibv_qp_ex*>(qp_);
  ibv_wr_start(extended);
  for (const ibv_send_wr& request : chain) post_extended(request);
  check(ibv_wr_complete(extended), "ibv_wr_complete");
}

void Round::post_extended(const ibv_send_wr& request) const {
  auto* const qp = reinterpret_cast<ibv_qp_ex*>(qp_);
  qp->wr_id = request.wr_id;
  qp->wr_flags = request.send_flags & ~unsigned{IBV_SEND_INLINE};
  const auto& [address, key] = request.wr.rdma;
  const auto& atomic = request.wr.atomic;
  switch (request.opcode) {
    case IBV_WR_SEND: ibv_wr_send(qp); break;
    case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, request.imm_data); break;
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, key, address); break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      ibv_wr_rdma_write_imm(qp, key, address, request.imm_data);
      break;
    case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, key, address); break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      ibv_wr_atomic_cmp_swp(qp, atomic.rkey, address, atomic.compare_add, atomic.swap);
      break;
    default: ibv_wr_atomic_fetch_add(qp, atomic.rkey, address, atomic.compare_add);
  }
  const std::vector<Range>& ranges = own_.requests[request.wr_id].local;
  if ((request.send_flags & IBV_SEND_INLINE) == 0)
    return ibv_wr_set_sge_list(qp, ranges.size(), request.sg_list);
  std::vector<ibv_data_buf> buffers;
  buffers.reserve(ranges.size());
  for (const auto [offset, length] : ranges)
    buffers.push_back({const_cast<std::uint8_t*>(&memory_[offset]), length});
  ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
}

bool Round::poll(ibv_wc& completion) const {
  if (extended_cq_ == nullptr) return ibv_poll_cq(cq_, 1, &completion) == 1;
  if (ibv_poll_cq_attr none{}; ibv_start_poll(extended_cq_, &none) != 0) return false;
  completion = {.wr_id = extended_cq_->wr_id,
                .status = extended_cq_->status,
                .opcode = ibv_wc_read_opcode(extended_cq_),
                .byte_len = ibv_wc_read_byte_len(extended_cq_),
                .imm_data = ibv_wc_read_imm_data(extended_cq_),
                .qp_num = ibv_wc_read_qp_num(extended_cq_),
                .wc_flags = ibv_wc_read_wc_flags(extended_cq_)};
  ibv_end_poll(extended_cq_);
  return true;
}

void Round::take_completions() {
  for (ibv_wc completion{}; poll(completion);) {
    const bool is_send = completion.wr_id < first_receive_id;
    if (is_send) completed_ = completion.wr_id + 1;
    if (is_send && completion.qp_num != qp_->qp_num)
      throw Error("ibv_poll_cq", EBADMSG, "a wrong qp_num");
    (is_send ? sends_ : receives_).push_back(completion);
  }
}

bool Round::step() {
  channel_.clear();
  check(ibv_req_notify_cq(cq_, 0), "ibv_req_notify_cq");
  take_completions();
  const bool must_wait = plan_.fault == Fault::wrong_local_key && completed_ < plan_.faulty;
  post(std::min(
      {own_.requests.size(), completed_ + plan_.depth, must_wait ? plan_.faulty : SIZE_MAX}));
  return completed_ == own_.requests.size();
}

std::string Round::report() {
  take_completions();
  std::ostringstream text;
  for (const auto* completions : {&sends_, &receives_}) {
    for (const ibv_wc& each : *completions) {
      const bool is_receive = completions == &receives_;
      // When a failed QP's receives are flushed is a matter of time.
      if (is_receive && each.status == IBV_WC_WR_FLUSH_ERR) continue;
      text << "  " << each.wr_id << ": " << ibv_wc_status_str(each.status);
      if (each.status == IBV_WC_SUCCESS) {
        text << ", opcode " << each.opcode;
        if (each.opcode >= IBV_WC_RDMA_READ) text << ", " << each.byte_len << " bytes";
        if (is_receive && (each.wc_flags & IBV_WC_WITH_IMM) != 0)
          text << ", immediate " << each.imm_data;
      }
      text << '\n';
    }
  }
  const std::string_view bytes(reinterpret_cast<const char*>(memory_.data()), memory_.size());
  text << "  memory " << std::hash<std::string_view>()(bytes) << '\n';
  return text.str();
}

}  // namespace ibrelay::random_verbs
