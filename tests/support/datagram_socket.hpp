#pragma once

#include <cstring>
#include <deque>
#include <list>
#include <optional>
#include <string>

#include "ibrelay/cm.hpp"
#include "ibrelay/completions.hpp"
#include "ibrelay/verbs.hpp"

namespace ibrelay::test {

/// One UD queue pair of an ordinary rdma_cm program, for the lab and the model. Nothing blocks.
class DatagramSocket {
 public:
  struct Destination {
    ibv_ah_attr address{};
    std::uint32_t qp_number = 0;
  };
  struct Datagram {
    std::string text;
    std::optional<std::uint32_t> immediate;
    Destination sender;
  };

  /// Answers every lookup with `greeting`, as an acceptance unless `rejects`.
  void serve(const Address& address, std::string greeting = {}, bool rejects = false) {
    greeting_ = std::move(greeting);
    rejects_ = rejects;
    id_.bind(address);
    id_.listen(0);
    make_queue_pair();
  }
  void look_up(const Address& address, std::string greeting = {}, const Address& source = {}) {
    greeting_ = std::move(greeting);
    id_.resolve_address(source, address, patience);
  }
  void join(const Address& own, Address group) {
    id_.bind(own);
    make_queue_pair();
    if (rdma_join_multicast(id_.get(), group.get(), nullptr) != 0) {
      throw Error("rdma_join_multicast", errno);
    }
  }

  ~DatagramSocket() {
    if (attached_) ibv_detach_mcast(qp_.get(), &peer.address.grh.dgid, peer.address.dlid);
  }

  /// Handles what has happened since the last call.
  void step() {
    while (std::optional<CmEvent> event = channel_.poll()) handle(std::move(*event));
    ibv_wc completion{};
    while (qp_.get() != nullptr && ibv_poll_cq(queue_.get(), 1, &completion) == 1) {
      check_completion(completion);
      completion.opcode == IBV_WC_SEND ? sending_.pop_front() : receive(completion);
    }
  }

  [[nodiscard]] bool can_send() const { return sending_.size() < depth; }
  [[nodiscard]] bool is_sending() const { return !sending_.empty(); }
  void send(const Destination& to, const std::string& text,
            std::optional<std::uint32_t> immediate = {}) {
    char* const bytes = slot(depth + sends_++ % depth);
    text.copy(bytes, text.size());
    ibv_sge element = element_of(bytes, text.size());
    ibv_send_wr request{.sg_list = &element,
                        .num_sge = text.empty() ? 0 : 1,
                        .opcode = immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
                        .imm_data = htobe32(immediate.value_or(0))};
    request.wr.ud = {sending_.emplace_back(domain_, to.address).get(), to.qp_number, RDMA_UDP_QKEY};
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(qp_.get(), &request, &refused)) {
      throw Error("ibv_post_send", code);
    }
  }

  [[nodiscard]] std::uint32_t qp_number() const { return qp_->qp_num; }

  /// The server that was found, or the group that was joined, once `is_ready`.
  Destination peer;
  bool is_ready = false;
  bool is_refused = false;
  /// The private data of the last lookup, or of its answer, without the padding.
  std::string greeting_heard;
  std::deque<Datagram> inbox;

 private:
  static constexpr std::chrono::seconds patience{30};
  static constexpr std::uint32_t depth = 256;
  static constexpr std::size_t slot_size = sizeof(ibv_grh) + 4096;

  void handle(CmEvent event) {
    if (const auto data = event.private_data(); !data.empty()) {
      const auto* text = reinterpret_cast<const char*>(data.data());
      greeting_heard.assign(text, strnlen(text, data.size()));
    }
    const rdma_conn_param parameters{
        .private_data = greeting_.data(),
        .private_data_len = static_cast<std::uint8_t>(greeting_.size()),
        .qp_num = qp_.get() != nullptr ? qp_number() : 0};
    switch (event->event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: make_queue_pair(); return id_.resolve_route(patience);
      case RDMA_CM_EVENT_ROUTE_RESOLVED: return id_.connect(parameters);
      case RDMA_CM_EVENT_CONNECT_REQUEST: {
        const CmId& lookup = lookups_.emplace_back(event->id);
        return rejects_ ? lookup.reject(std::as_bytes(std::span(greeting_)))
                        : lookup.accept(parameters);
      }
      case RDMA_CM_EVENT_MULTICAST_JOIN:
        attached_ = ibv_attach_mcast(qp_.get(), &event->param.ud.ah_attr.grh.dgid,
                                     event->param.ud.ah_attr.dlid) == 0;
        [[fallthrough]];
      case RDMA_CM_EVENT_ESTABLISHED:
        peer = {event->param.ud.ah_attr, event->param.ud.qp_num};
        is_ready = true;
        return;
      default: is_refused = true;
    }
  }

  void make_queue_pair() {
    domain_ = ProtectionDomain(id_->verbs);
    region_ =
        MemoryRegion(domain_, std::as_writable_bytes(std::span(memory_)), IBV_ACCESS_LOCAL_WRITE);
    queue_ = CompletionQueue(id_->verbs, 2 * depth);
    qp_ = QueuePair(domain_, {.send_cq = queue_.get(),
                              .recv_cq = queue_.get(),
                              .cap = {depth, depth, 1, 1},
                              .qp_type = IBV_QPT_UD,
                              .sq_sig_all = 1});
    const QpTransition initial = id_.transition_to(IBV_QPS_INIT);
    qp_.modify(initial.attributes, initial.mask);
    qp_.modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    qp_.modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
    for (std::uint32_t index = 0; index < depth; ++index) post_receive(index);
  }

  void post_receive(std::uint64_t index) {
    ibv_sge element = element_of(slot(index), slot_size);
    ibv_recv_wr request{.wr_id = index, .sg_list = &element, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    if (const int code = ibv_post_recv(qp_.get(), &request, &refused)) {
      throw Error("ibv_post_recv", code);
    }
  }

  void receive(ibv_wc completion) {
    char* const bytes = slot(completion.wr_id);
    Datagram& datagram = inbox.emplace_back();
    datagram.text.assign(bytes + sizeof(ibv_grh), bytes + completion.byte_len);
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
      datagram.immediate = be32toh(completion.imm_data);
    }
    datagram.sender.qp_number = completion.src_qp;
    // It fails for a group's datagram, to which no test replies.
    ibv_init_ah_from_wc(id_->verbs, id_->port_num, &completion, reinterpret_cast<ibv_grh*>(bytes),
                        &datagram.sender.address);
    post_receive(completion.wr_id);
  }

  char* slot(std::uint64_t index) { return &memory_[index * slot_size]; }
  [[nodiscard]] ibv_sge element_of(const char* bytes, std::size_t size) const {
    return {reinterpret_cast<std::uintptr_t>(bytes), static_cast<std::uint32_t>(size),
            region_->lkey};
  }

  std::string greeting_;
  bool rejects_ = false;
  bool attached_ = false;
  std::uint64_t sends_ = 0;
  std::string memory_ = std::string(slot_size * 2 * depth, '\0');
  EventChannel channel_;
  CmId id_{channel_, RDMA_PS_UDP};
  std::list<CmId> lookups_;
  ProtectionDomain domain_;
  MemoryRegion region_;
  CompletionQueue queue_;
  std::deque<AddressHandle> sending_;
  QueuePair qp_;
};

}  // namespace ibrelay::test
