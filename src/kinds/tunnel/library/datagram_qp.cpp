#include "kinds/tunnel/library/datagram_qp.hpp"

#include <fmt/core.h>

#include "rdma/grh.hpp"

namespace ibrelay::host {

DatagramQp::DatagramQp(Runtime& runtime, Links& links, Peers& peers, const Qp& qp, Cq& receive_cq)
    : id(runtime.new_id()),
      runtime_(runtime),
      links_(links),
      peers_(peers),
      qp_(qp),
      view_(*qp.view),
      cq_(receive_cq) {
  if (qp.is_extended) extended_.emplace(qp.handle);
  cq_.set_datagram_qp(qp.handle->qp_num, this);
  qp.device.intercept(qp.handle, this);
}

DatagramQp::~DatagramQp() {
  qp_.device.intercept(qp_.handle, nullptr);
  cq_.set_datagram_qp(number_, nullptr);
  close_at_relays();
}

int DatagramQp::post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) {
  const ibv_send_wr* first_far = request;
  while (first_far != nullptr && FarAddress::of(first_far->wr.ud.ah) == nullptr) {
    first_far = first_far->next;
  }
  if (first_far == nullptr) return qp_.device.provider.post_send(qp_.handle, request, bad_wr);

  for (; request != nullptr; request = request->next) {
    ibv_send_wr single = *request;
    single.next = nullptr;
    const FarAddress* far = FarAddress::of(single.wr.ud.ah);
    int code = far != nullptr ? redirect(single, {far->port, single.wr.ud.remote_qpn}) : 0;
    if (code == 0) code = qp_.device.provider.post_send(qp_.handle, &single, bad_wr);
    if (code != 0) {
      *bad_wr = request;
      return code;
    }
  }
  return 0;
}

int DatagramQp::redirect(ibv_send_wr& request, const wire::QpName& peer) {
  if (qp_.handle->srq != nullptr)
    return runtime_.fail_unsupported("a datagram QP with a shared receive queue");
  std::optional<Flow> flow = flow_to(peer);
  try {
    if (!flow) flow = request_flow(peer);
  } catch (const Error& error) {
    return error.code();
  }
  // A Q_Key with its top bit set stands for the QP's own. A key that the peer would refuse is
  // mapped to one that the flow refuses, so that the datagram is still dropped.
  const std::uint32_t given = request.wr.ud.remote_qkey;
  const std::uint32_t qkey = given >> 31 != 0 ? flow->own_qkey : given;
  request.wr.ud = {flow->address, flow->opened.qp_number,
                   flow->opened.qkey ^ (qkey != flow->opened.peer_qkey ? 1U : 0U)};
  return 0;
}

std::optional<DatagramQp::Flow> DatagramQp::flow_to(const wire::QpName& peer) {
  const std::scoped_lock lock(lock_);
  const auto found = flows_.find(peer);
  return found != flows_.end() ? std::optional(found->second) : std::nullopt;
}

/// Asks each relay in turn for a flow to `peer`. This blocks the first send to that peer.
DatagramQp::Flow DatagramQp::request_flow(const wire::QpName& peer) {
  Runtime::Guard guard = runtime_.lock();
  if (links_.is_relinking(&view_)) links_.await_usable(&view_, guard);
  std::vector<LinkPointer> usable = links_.usable(&view_);
  if (!usable.empty()) {
    const auto first = static_cast<std::ptrdiff_t>((number_ + peer.number) % usable.size());
    std::rotate(usable.begin(), usable.begin() + first, usable.end());
  }
  std::ranges::stable_sort(usable, {}, &RelayLink::is_draining);
  for (const LinkPointer& link : usable) {
    if (!link->takes_new_work()) continue;
    if (requested_flows_.emplace(link.get(), peer).second) link->send(wire::FlowRequest{id, peer});
    runtime_.wait_until(guard, [&] { return !requested_flows_.contains({link.get(), peer}); });
    if (const std::optional<Flow> flow = flow_to(peer)) return *flow;
  }
  // A peer that was known and has left is no cause for a warning.
  if (const auto known = known_ports_.find(peer.port);
      known == known_ports_.end() || usable.empty()) {
    peers_.warn(peer.port, view_, peers_.explain_absence(view_));
  } else if (!known->second.empty()) {
    peers_.warn(peer.port, view_, "a relay refused its datagrams: " + known->second);
  }
  // As on a real fabric, the send must succeed and the datagram be lost, so it goes to a QP that
  // does not exist.
  constexpr std::uint32_t no_qp = wire::number_mask - 1;
  return {.address = address_for(view_.path), .opened = {.qp_number = no_qp}};
}

ibv_ah* DatagramQp::address_for(const wire::Path& path) {
  ibv_ah_attr attributes = path.address;
  auto& address = addresses_[source_of(attributes.dlid, std::to_array(attributes.grh.dgid.raw), 0)];
  if (!address) address = {ibv_create_ah(qp_.handle->pd, &attributes), "ibv_create_ah"};
  return address.get();
}

DatagramQp::Source DatagramQp::source_of(std::uint16_t lid, const wire::Ip& gid,
                                         std::uint32_t qp) const {
  return view_.is_infiniband ? Source(lid, {}, qp) : Source(0, gid, qp);
}

int DatagramQp::post_recv(ibv_recv_wr* request, ibv_recv_wr** bad_wr) {
  const std::scoped_lock lock(lock_);
  const int code = qp_.device.provider.post_recv(qp_.handle, request, bad_wr);
  for (; request != (code == 0 ? nullptr : *bad_wr); request = request->next) {
    std::uint8_t* grh = nullptr;
    if (request->num_sge != 0 && request->sg_list->length >= ibrelay::grh_size) {
      const ibv_sge& entry = *request->sg_list;
      const Region* region = qp_.device.regions.find(entry, qp_.handle->pd->handle);
      if (region != nullptr && region->bytes != nullptr) {
        grh = reinterpret_cast<std::uint8_t*>(region->bytes + (entry.addr - region->iova));
      }
    }
    receives_.push_back(grh);
  }
  return code;
}

void DatagramQp::translate(ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS || (completion.opcode & IBV_WC_RECV) == 0) return;
  const std::scoped_lock lock(lock_);
  std::uint8_t* grh = nullptr;
  if (!receives_.empty()) {
    grh = (completion.wc_flags & IBV_WC_GRH) != 0 ? receives_.front() : nullptr;
    receives_.pop_front();
  }
  const wire::Ip gid =
      grh != nullptr ? ibrelay::source_of(ibrelay::Grh(grh, ibrelay::grh_size)) : wire::Ip();
  const auto sender = senders_.find(source_of(completion.slid, gid, completion.src_qp));
  const bool is_far = sender != senders_.end();
  if (is_far) completion.src_qp = sender->second.number;
  if (view_.is_virtual()) {
    // The virtual subnet addresses ports by LID alone, and the real GRH would contradict the LID.
    completion.slid =
        is_far ? wire::lid_in(sender->second.port) : view_.lid_of_neighbour(completion.slid, gid);
    completion.wc_flags &= ~unsigned{IBV_WC_GRH};
  } else if (is_far) {
    ibrelay::set_source(std::span<std::uint8_t, ibrelay::grh_size>(grh, ibrelay::grh_size),
                        sender->second.port);
  }
}

int DatagramQp::modify(ibv_qp_attr& attributes, int mask) {
  const ExtendedQp::Transition transition(extended_);
  return ibv_modify_qp(qp_.handle, &attributes, mask);
}

void DatagramQp::bind(std::uint32_t qkey, Runtime::Guard& guard) {
  if (qkey_ == qkey || qp_.handle->srq != nullptr) return;
  close_at_relays();
  qkey_ = qkey;
  for (const LinkPointer& link : links_.usable(&view_)) on_up(link);
  runtime_.wait_until(guard, [this] { return unconfirmed_.empty(); });
}

void DatagramQp::on_up(const LinkPointer& link) {
  if (!qkey_ || link->view() != &view_) return;
  link->send(wire::Bind{id, number_, *qkey_});
  unconfirmed_.insert(link.get());
}

void DatagramQp::on(const LinkPointer& link, const wire::BindAck& /*bound*/) {
  unconfirmed_.erase(link.get());
}

void DatagramQp::on(const LinkPointer& link, const wire::FlowOpened& flow) {
  requested_flows_.erase({link.get(), flow.peer});
  known_ports_[flow.peer.port].clear();
  const ibv_ah_attr& relay = link->path().address;
  try {
    const Flow opened{link.get(), address_for(link->path()), flow, qkey_.value_or(0)};
    const std::scoped_lock lock(lock_);
    flows_.try_emplace(flow.peer, opened);
    senders_[source_of(relay.dlid, std::to_array(relay.grh.dgid.raw), flow.qp_number)] = flow.peer;
  } catch (const Error& error) {
    return runtime_.warn(fmt::format("datagrams cannot reach their relay: {}", error.what()));
  }
  link->send(wire::FlowReady{id, flow.peer});
}

void DatagramQp::on(const LinkPointer& link, const wire::NoFlow& none) {
  requested_flows_.erase({link.get(), none.peer});
  if (none.is_peer_unknown == 0) known_ports_[none.peer.port] = none.refusal.str();
  const std::scoped_lock lock(lock_);
  const auto found = flows_.find(none.peer);
  if (found != flows_.end() && found->second.link == link.get()) flows_.erase(found);
}

void DatagramQp::on_down(const LinkPointer& link) {
  unconfirmed_.erase(link.get());
  std::erase_if(requested_flows_, [&](const auto& each) { return each.first == link.get(); });
  const std::scoped_lock lock(lock_);
  std::erase_if(flows_, [&](const auto& each) { return each.second.link == link.get(); });
}

void DatagramQp::close_at_relays() {
  if (!qkey_) return;
  for (const LinkPointer& link : links_.open()) link->send(wire::CloseQp{id});
}

}  // namespace ibrelay::host
