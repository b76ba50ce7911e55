#include "peers/peer.hpp"

#include <utility>

#include "peers/machine.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint32_t peer_send_depth = 4096;
constexpr std::uint64_t send_work_id = UINT64_MAX;
constexpr std::uint8_t peer_ack_timeout = 18;

}  // namespace

void Peer::dial(const Address& destination, const Address& source, Duration delay) {
  later(delay, [this, destination, source] {
    id_ = CmId(machine_.channel(), RDMA_PS_TCP);
    id_->context = this;
    try {
      id_.resolve_address(source, destination, 2s);
    } catch (const Error&) {
      end(Status::unreachable, Departure::exit);
    }
  });
}

void Peer::leave(Departure how, Duration delay) {
  later(delay, [this, how] { end(Status::left, how); });
}

void Peer::answer(CmId id, const CmEvent& request) {
  id_ = std::move(id);
  id_->context = this;
  local_ = id_.local_address();
  remote_ = id_.peer_address();
  greeting_heard_ = request.private_data;
  remote_qp_number_ = request.parameters.qp_num;
  note_remote_end();
  if (manners_.answer == Manners::Answer::ignore) return;
  later(manners_.answer_delay, [this] {
    try {
      if (manners_.answer == Manners::Answer::reject) {
        id_.reject(manners_.greeting);
        return end(Status::left, Departure::exit);
      }
      make_queue_pair();
      ready_queue_pair();
      id_.accept(parameters());
      if (manners_.eager) start();
    } catch (const Error&) {
      end(Status::rejected, Departure::exit);
    }
  });
}

void Peer::on_event(const CmEvent& event) {
  if (vanished_) return;
  if (has_ended()) {
    answered_ = event.type == RDMA_CM_EVENT_DISCONNECTED && event.status == 0;
    id_ = {};
    return;
  }
  try {
    proceed(event);
  } catch (const Error&) {
    end(Status::rejected, Departure::exit);
  }
}

void Peer::proceed(const CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      local_ = id_.local_address();
      remote_ = id_.peer_address();
      id_.set_type_of_service(manners_.type_of_service);
      machine_.fabric().set_service_level(id_.get(), manners_.service_level);
      return id_.resolve_route(2s);
    case RDMA_CM_EVENT_ROUTE_RESOLVED: make_queue_pair(); return id_.connect(parameters());
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      greeting_heard_ = event.private_data;
      remote_qp_number_ = event.parameters.qp_num;
      note_remote_end();
      ready_queue_pair();
      id_.establish();
      return become_established();
    case RDMA_CM_EVENT_ESTABLISHED: return become_established();
    case RDMA_CM_EVENT_REJECTED:
      if (!was_established_) greeting_heard_ = event.private_data;
      return end(Status::rejected, Departure::exit);
    case RDMA_CM_EVENT_DISCONNECTED:
      return end(Status::disconnected,
                 manners_.answers_disconnect ? Departure::exit : Departure::vanish);
    default: return end(Status::unreachable, Departure::exit);
  }
}

void Peer::note_remote_end() {
  remote_qp_ = machine_.fabric().remote_queue_pair(id_.get());
  rdma_get_remote_ece(id_.get(), &ece_heard_);
}

void Peer::make_queue_pair() {
  if (manners_.ece_options) {
    ibv_ece offer{.vendor_id = mlx5_ece_vendor, .options = *manners_.ece_options};
    rdma_set_local_ece(id_.get(), &offer);
  }
  domain_ = ProtectionDomain(id_->verbs);
  inbox_.resize(std::size_t{manners_.receives} * manners_.receive_size + 1);
  inbox_region_ = MemoryRegion(domain_, inbox_, IBV_ACCESS_LOCAL_WRITE);
  queue_ = CompletionQueue(id_->verbs, static_cast<int>(peer_send_depth + manners_.receives));
  qp_ = QueuePair(domain_, {.send_cq = queue_.get(),
                            .recv_cq = queue_.get(),
                            .cap = {peer_send_depth, manners_.receives, 1, 1},
                            .qp_type = IBV_QPT_RC,
                            .sq_sig_all = 1});
  const QpTransition initial = id_.transition_to(IBV_QPS_INIT);
  qp_.modify(initial.attributes, initial.mask);
  for (std::uint32_t slot = 0; slot < manners_.receives; ++slot) post_receive(slot);

  machine_.fabric().on_completion(queue_.get(), [this] {
    if (std::exchange(completions_due_, true)) return;
    later(machine_.fabric().random().up_to(manners_.reaction), [this] {
      completions_due_ = false;
      if (!drain()) end(Status::failed, Departure::disconnect);
    });
  });
}

void Peer::ready_queue_pair() {
  for (const ibv_qp_state wanted : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    auto [attributes, mask] = id_.transition_to(wanted);
    attributes.min_rnr_timer = manners_.rnr_timer;
    attributes.timeout = peer_ack_timeout;
    if (!manners_.allows_writes) attributes.qp_access_flags = 0;
    if (wanted == IBV_QPS_RTR) type_of_service_ = attributes.ah_attr.grh.traffic_class;
    qp_.modify(attributes, mask);
  }
}

rdma_conn_param Peer::parameters() const {
  return {.private_data = manners_.greeting.data(),
          .private_data_len = static_cast<std::uint8_t>(manners_.greeting.size()),
          .responder_resources = 1,
          .initiator_depth = 1,
          .retry_count = 6,
          .rnr_retry_count = 7,
          .qp_num = qp_->qp_num};
}

void Peer::become_established() {
  status_ = Status::established;
  was_established_ = true;
  start();
}

void Peer::end(Status status, Departure how) {
  const bool connected = is_established();
  status_ = status;
  ended_at_ = machine_.fabric().now();
  // Its card has acknowledged whatever waits in the CQ, so that counts as received.
  if (qp_) drain();
  qp_ = {};
  queue_ = {};
  outgoing_.clear();
  vanished_ = how == Departure::vanish;
  if (how == Departure::disconnect && connected) {
    id_.disconnect();
  } else if (!vanished_) {
    id_ = {};
  }
}

void Peer::post(ibv_send_wr request, Bytes bytes, Done done) {
  if (has_ended()) return;
  const bool is_message = request.opcode != IBV_WR_RDMA_READ && request.opcode != IBV_WR_RDMA_WRITE;
  Outgoing& work =
      outgoing_.emplace_back(Outgoing{std::move(bytes), {}, std::move(done), is_message});
  ibv_sge entry{};
  if (!work.bytes.empty()) {
    work.region = MemoryRegion(domain_, work.bytes, IBV_ACCESS_LOCAL_WRITE);
    entry = {reinterpret_cast<std::uintptr_t>(work.bytes.data()),
             static_cast<std::uint32_t>(work.bytes.size()), work.region->lkey};
    request.sg_list = &entry;
    request.num_sge = 1;
  }
  request.wr_id = send_work_id;
  ibv_send_wr* refused = nullptr;
  ibv_post_send(qp_.get(), &request, &refused);
  if (is_message) ++posted_;
}

void Peer::post_receive(std::uint64_t slot) {
  ibv_sge entry{reinterpret_cast<std::uintptr_t>(&inbox_[slot * manners_.receive_size]),
                manners_.receive_size, inbox_region_->lkey};
  ibv_recv_wr request{.wr_id = slot, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  ibv_post_recv(qp_.get(), &request, &refused);
}

bool Peer::drain() {
  bool healthy = true;
  for (ibv_wc completion{}; ibv_poll_cq(queue_.get(), 1, &completion) == 1;) {
    if (completion.status != IBV_WC_SUCCESS) {
      healthy = false;
    } else if (completion.wr_id == send_work_id) {
      const Outgoing work = std::move(outgoing_.front());
      outgoing_.pop_front();
      if (work.is_message) ++completed_;
      if (work.done) work.done(work.bytes);
    } else {
      const std::uint64_t slot = completion.wr_id;
      const Duration kept = on_message(
          completion, std::span(inbox_).subspan(slot * manners_.receive_size, completion.byte_len));
      ++received_;
      kept == 0s ? post_receive(slot) : later(kept, [this, slot] { post_receive(slot); });
    }
  }
  return healthy;
}

void Peer::later(Duration delay, Action action) {
  machine_.fabric().after(delay, [this, action = std::move(action)] {
    if (!has_ended()) action();
  });
}

void Peer::complain(std::string text) {
  if (complaint_.empty()) complaint_ = std::move(text);
}

}  // namespace ibrelay::model
