#include "kinds/tunnel/relay/flow_table.hpp"

#include "kinds/tunnel/relay/flow.hpp"
#include "kinds/tunnel/relay/host_table.hpp"

namespace ibrelay::kinds::tunnel {

void FlowTable::on(HostLink& link, const wire::Bind& bind) {
  if (bind.qp_number > wire::number_mask || entries_.find(link, bind.id) != nullptr ||
      entries_.of(link).size() == most_entries_per_link) {
    return link.refuse("the host bound a datagram QP twice, or too many");
  }
  const HostLink::Identity& host = link.host();
  entries_.of(link)[bind.id] = {
      bind, names_.emplace(std::pair(host.job, wire::QpName{host.name, bind.qp_number}),
                           std::pair(&link, bind.id))};
  link.send(wire::BindAck{bind.id});
}

void FlowTable::on(HostLink& link, const wire::FlowRequest& request) {
  Entry* entry = entries_.find(link, request.id);
  if (entry != nullptr && entry->flows.contains(request.peer)) {
    return entry->flows.at(request.peer)->on_flow_request(link.host().side);
  }
  const auto refusal = entry != nullptr ? open(link, *entry, request.peer) : wire::Text();
  if (!refusal) return;
  link.send(wire::NoFlow{request.id, request.peer, !hosts_.far_port_with(link, request.peer.port),
                         *refusal});
}

std::optional<wire::Text> FlowTable::open(HostLink& link, Entry& entry, const wire::QpName& peer) {
  const auto [first, last] = names_.equal_range({link.host().job, peer});
  const auto found = std::find_if(first, last, [&](const Names::value_type& each) {
    return each.second.first->takes_new_work() &&
           each.second.first->host().side != link.host().side;
  });
  if (found == last || !link.takes_new_work()) return wire::Text();
  HostLink& other_link = *found->second.first;
  Entry& other = *entries_.find(other_link, found->second.second);
  const wire::QpName own{link.host().name, entry.bind.qp_number};
  if (other.flows.contains(own)) return wire::Text();

  const auto make = [&](const control::SessionOrigin& origin, control::Ticket ticket) {
    worker::PerSide<HostLink*> links{};
    worker::PerSide<wire::Bind> binds;
    links[link.host().side] = &link;
    links[other_link.host().side] = &other_link;
    binds[link.host().side] = entry.bind;
    binds[other_link.host().side] = other.bind;
    auto flow = std::make_unique<Flow>(origin, std::move(ticket), links, binds);
    entry.flows[peer] = other.flows[own] = flow.get();
    return flow;
  };
  const auto refusal = link.start_session(Flow::cost(link.current_settings()), make);
  return refusal ? std::optional(text_for(*refusal)) : std::nullopt;
}

void FlowTable::on(HostLink& link, const wire::FlowReady& ready) {
  const Entry* entry = entries_.find(link, ready.id);
  if (entry == nullptr || !entry->flows.contains(ready.peer)) return;
  entry->flows.at(ready.peer)->on_ready(link.host().side);
}

void FlowTable::on(HostLink& link, const wire::CloseQp& closed) {
  Entry* entry = entries_.find(link, closed.id);
  if (entry == nullptr) return;
  for (const auto& [peer, flow] : std::exchange(entry->flows, {})) {
    flow->on_qp_closed(link.host().side);
  }
  names_.erase(entry->place);
  entries_.of(link).erase(closed.id);
}

void FlowTable::forget(const HostLink& link) {
  for (const auto& [id, entry] : entries_.of(link)) names_.erase(entry.place);
  entries_.forget(link);
}

void FlowTable::remove(const HostLink& link, std::uint32_t id, const wire::QpName& peer) {
  if (Entry* entry = entries_.find(link, id)) entry->flows.erase(peer);
}

}  // namespace ibrelay::kinds::tunnel
