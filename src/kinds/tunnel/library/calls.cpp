#include "kinds/tunnel/library/calls.hpp"

#include <fmt/core.h>

#include <cstring>

namespace ibrelay::host {

Calls::Calls(Runtime& runtime, Links& links, const PortViews& views, const LocalPorts& ports)
    : runtime_(runtime),
      links_(links),
      views_(views),
      ports_(ports),
      next_relay_(static_cast<std::size_t>(getpid())) {
  links.add(*this);
}

void Calls::add(Id id, int port_space) {
  const Runtime::Guard guard = runtime_.lock();
  // The handle may be a reused one: closing an event channel frees its ids without any command that
  // the library sees.
  remove(id);
  entries_[id].port_space = port_space;
}

Calls::Call* Calls::call_of(Id id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  std::optional<Call>& call = found->second.call;
  return call ? &*call : nullptr;
}

int Calls::redirect(Id id, Address& source, Address& destination) {
  Runtime::Guard guard = runtime_.lock();
  entries_[id].call.reset();
  const LocalPort* bound = ports_.find(source);
  const PortView* view = bound != nullptr ? views_.find(*bound) : nullptr;
  const wire::Ip peer = wire::ip_of(destination);
  if (!views_.is_far(peer) && (view == nullptr || !views_.is_far(peer, view))) return 0;
  if (entries_[id].port_space != RDMA_PS_TCP) {
    return runtime_.fail_unsupported("an rdma_cm port space other than RDMA_PS_TCP");
  }
  links_.await_usable(view, guard);
  std::vector<LinkPointer> links = links_.usable(view);
  std::erase_if(links, [&](const LinkPointer& link) {
    return !link->leads_to(peer) || (bound != nullptr && link->view() != view);
  });
  links = Links::preferred(std::move(links));
  if (links.empty()) {
    runtime_.warn(
        fmt::format("cannot reach {}: no relay leads there from {}.{}", destination.to_string(),
                    bound != nullptr ? bound->name() : "this host", links_.explain_failures(view)));
    return EHOSTUNREACH;
  }
  const RelayLink& link = *links[next_relay_++ % links.size()];
  if (source.family() == AF_UNSPEC && link.target.port) source = link.target.port->ip_address;
  entries_[id].call = Call{link.address(), std::exchange(destination, link.address())};
  return 0;
}

std::optional<Address> Calls::relay_of(const Address& destination) {
  const Runtime::Guard guard = runtime_.lock();
  const auto found = std::ranges::find_if(
      links_.open(), [&](const auto& link) { return link->leads_to(wire::ip_of(destination)); });
  const bool is_far = found != links_.open().end() && views_.is_far(wire::ip_of(destination));
  return is_far ? std::optional((*found)->address()) : std::nullopt;
}

std::optional<Address> Calls::peer_of(Id id) {
  const Runtime::Guard guard = runtime_.lock();
  const Call* call = call_of(id);
  return call != nullptr ? std::optional(call->peer) : std::nullopt;
}

bool Calls::is_foreign(Id id) {
  const Runtime::Guard guard = runtime_.lock();
  return entries_.contains(id) && entries_.at(id).is_foreign;
}

bool Calls::is_for_datagrams(Id id) {
  const Runtime::Guard guard = runtime_.lock();
  return entries_.contains(id) && entries_.at(id).port_space == RDMA_PS_UDP;
}

void Calls::announce_connect(Id id, const Address& source) {
  const Runtime::Guard guard = runtime_.lock();
  Call* call = call_of(id);
  if (call == nullptr) return;
  const wire::ConnectTarget target{wire::Endpoint::of(call->peer), wire::Endpoint::of(source)};
  call->target = target;
  tell_relay(call->relay, target);
}

void Calls::translate_event(Id id, rdma_cm_event& event) {
  const Runtime::Guard guard = runtime_.lock();
  Call* call = call_of(id);
  if (call == nullptr) return;
  cancel_connect(*call);
  if (event.event == RDMA_CM_EVENT_REJECTED) translate_rejection(*call, event);
}

void Calls::identify(Id id, std::uint32_t qp_number, const Address& source) {
  Runtime::Guard guard = runtime_.lock();
  remove(id);
  if (qp_number < wire::first_call) return;
  const auto [caller, relay] = ask_relay(source, qp_number, guard);
  if (caller.verdict == wire::PeerInfo::known) {
    entries_[id].call = Call{relay, caller.address.address(), caller.port};
  } else if (caller.verdict == wire::PeerInfo::foreign) {
    entries_[id].is_foreign = true;
  }
}

std::pair<wire::PeerInfo, Address> Calls::ask_relay(const Address& relay, std::uint32_t call,
                                                    Runtime::Guard& guard) {
  std::pair answer(wire::PeerInfo{.verdict = wire::PeerInfo::unknown}, Address());
  // The process may have several links to the relay: from several ports, and during an upgrade to
  // both engines. Only one of them is a party to the call.
  for (const LinkPointer& link : std::vector(links_.open())) {
    if (link->address().with_port(0) != relay.with_port(0) ||
        link->state() == RelayLink::State::down)
      continue;
    const std::pair<const RelayLink*, std::uint32_t> query(link.get(), call);
    queries_[query].reset();
    link->send(wire::PeerQuery{call});
    runtime_.wait_until(guard, [&] { return queries_.at(query).has_value(); });
    const wire::PeerInfo info = queries_.extract(query).mapped().value_or(wire::PeerInfo());
    if (info.verdict != wire::PeerInfo::unknown) answer = {info, link->address()};
    if (info.verdict == wire::PeerInfo::known) break;
  }
  return answer;
}

/// A relay's rejection always has the status of a consumer reject, so its private data carries the
/// status that a direct connect would have had.
void Calls::translate_rejection(const Call& call, rdma_cm_event& event) {
  rdma_conn_param& parameters = event.param.conn;
  if (parameters.private_data == nullptr) return;
  const std::span data(static_cast<const std::byte*>(parameters.private_data),
                       parameters.private_data_len);
  const auto rejection = wire::parse_private_data<wire::Rejection>(data);
  if (!rejection) return;
  // Hide the relay's private data from the program. The bytes are in the event, and are writable.
  std::memset(const_cast<std::byte*>(data.data()), 0, data.size());
  if (rejection->status != 0) event.status = rejection->status;
  if (rejection->status < 0) event.event = RDMA_CM_EVENT_UNREACHABLE;
  runtime_.warn(fmt::format("cannot reach {}: {}", call.peer.to_string(), rejection->reason.str()));
}

Calls::Destination Calls::destination_in(const ibv_qp_attr& attributes) {
  return {attributes.dest_qp_num, attributes.ah_attr.dlid,
          std::to_array(attributes.ah_attr.grh.dgid.raw)};
}

void Calls::translate_qp_attributes(Id id, const PortView* view, ibv_qp_attr& attributes,
                                    int mask) {
  if (view != nullptr && (mask & IBV_QP_PKEY_INDEX) != 0) {
    attributes.pkey_index = view->shown_partition_index(attributes.pkey_index);
  }
  if ((mask & IBV_QP_AV) == 0) return;
  Runtime::Guard guard = runtime_.lock();
  std::optional<Peer> peer;
  if (const Call* known = call_of(id); known != nullptr && view != nullptr) {
    Call call = *known;
    if (!view->is_virtual()) call.port = wire::ip_of(call.peer);
    if (!call.port) call.port = ask_relay(call.relay, attributes.dest_qp_num, guard).first.port;
    view->point_at_far(*call.port, attributes.ah_attr);
    peer = {{*call.port, attributes.dest_qp_num}, attributes.dest_qp_num, call.relay};
    entries_[id].call = call;
  } else if (view != nullptr) {
    view->make_virtual(attributes.ah_attr);
  }
  entries_[id].destination = destination_in(attributes);
  destinations_[destination_in(attributes)] = peer;
}

std::optional<Peer> Calls::peer_in(const ibv_qp_attr& attributes) const {
  const auto found = destinations_.find(destination_in(attributes));
  return found != destinations_.end() ? found->second : std::nullopt;
}

void Calls::forget(Id id) {
  const Runtime::Guard guard = runtime_.lock();
  remove(id);
}

void Calls::remove(Id id) {
  if (Call* call = call_of(id)) cancel_connect(*call);
  const auto entry = entries_.extract(id);
  if (!entry) return;
  if (const auto& destination = entry.mapped().destination) destinations_.erase(*destination);
}

void Calls::cancel_connect(Call& call) {
  if (const auto target = std::exchange(call.target, std::nullopt)) {
    tell_relay(call.relay, wire::CancelConnect{target->source});
  }
}

void Calls::tell_relay(const Address& relay, const wire::Message& message) const {
  for (const LinkPointer& link : links_.open()) {
    if (link->address() == relay) link->send(message);
  }
}

/// After an upgrade, a connect request may reach the new engine before this process has a link to
/// it. So each pending ConnectTarget is sent again on the new link.
void Calls::on_up(const LinkPointer& link) {
  for (const auto& [id, entry] : entries_) {
    const std::optional<Call>& call = entry.call;
    if (call && call->target && call->relay == link->address()) link->send(*call->target);
  }
}

void Calls::on_message(const LinkPointer& link, const wire::Message& message) {
  const auto* peer = std::get_if<wire::PeerInfo>(&message);
  if (peer == nullptr) return;
  const auto query = queries_.find({link.get(), peer->call});
  if (query != queries_.end()) query->second = *peer;
}

void Calls::on_down(const LinkPointer& link) {
  for (auto& [query, answer] : queries_) {
    if (query.first == link.get() && !answer) answer = {.verdict = wire::PeerInfo::unknown};
  }
}

}  // namespace ibrelay::host
