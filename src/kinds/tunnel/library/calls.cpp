#include "kinds/tunnel/library/calls.hpp"

#include <fmt/core.h>

#include <cstring>

namespace ibrelay::host {
namespace {

/// How long a new connection waits for a usable link, since a relay has none for a moment while it
/// is upgraded or reloaded.
constexpr std::chrono::seconds relink_timeout{2};

}  // namespace

Calls::Calls(Runtime& runtime, Links& links, const PortViews& views)
    : runtime_(runtime),
      links_(links),
      views_(views),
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

int Calls::redirect(Id id, Address& destination, const PortView* bound) {
  Runtime::Guard guard = runtime_.lock();
  entries_[id].call.reset();
  if (!views_.is_far(wire::ip_of(destination))) return 0;
  if (entries_[id].port_space != RDMA_PS_TCP) {
    return runtime_.fail_unsupported("an rdma_cm port space other than RDMA_PS_TCP");
  }
  const std::optional<std::size_t> relay = choose_relay(bound, guard);
  if (!relay) return EHOSTUNREACH;
  entries_[id].call = Call{*relay, std::exchange(destination, links_.relays()[*relay])};
  return 0;
}

std::optional<std::size_t> Calls::choose_relay(const PortView* view, Runtime::Guard& guard) {
  const os::TimePoint deadline = runtime_.now() + relink_timeout;
  runtime_.wait_until(guard,
                      [&] { return !links_.usable(view).empty() || runtime_.now() >= deadline; });
  const std::vector<LinkPointer> usable = links_.usable(view);
  if (!usable.empty()) return usable[next_relay_++ % usable.size()]->relay;
  runtime_.warn("no relay can take a new connection. " + links_.failures());
  return std::nullopt;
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

void Calls::announce_connect(Id id, std::uint16_t source_port) {
  const Runtime::Guard guard = runtime_.lock();
  Call* call = call_of(id);
  if (call == nullptr) return;
  const wire::ConnectTarget target{wire::ip_of(call->peer), call->peer.port(), source_port};
  call->target = target;
  tell_relay(call->relay, target);
}

void Calls::translate_event(Id id, rdma_cm_event& event) {
  const Runtime::Guard guard = runtime_.lock();
  Call* call = call_of(id);
  if (call == nullptr) return;
  cancel_connect(*call);
  if (event.event == RDMA_CM_EVENT_REJECTED) translate_rejection(event);
}

void Calls::identify(Id id, std::uint32_t qp_number, const Address& source) {
  Runtime::Guard guard = runtime_.lock();
  remove(id);
  if (qp_number < wire::first_call) return;
  // During an upgrade, either of a relay's links may be the one whose engine has the call.
  for (const LinkPointer& link : std::vector(links_.open())) {
    if (link->address().with_port(0) != source.with_port(0) ||
        link->state() == RelayLink::State::down)
      continue;
    const std::pair<const RelayLink*, std::uint32_t> query(link.get(), qp_number);
    queries_[query].reset();
    link->send(wire::CallerQuery{qp_number});
    runtime_.wait_until(guard, [&] { return queries_.at(query).has_value(); });
    const wire::CallerInfo caller = queries_.extract(query).mapped().value_or(wire::CallerInfo());
    if (caller.verdict == wire::CallerInfo::unknown) continue;
    if (caller.verdict == wire::CallerInfo::known) {
      entries_[id].call = Call{link->relay, wire::address_of(caller.host, caller.port)};
    } else {
      entries_[id].is_foreign = true;
    }
    return;
  }
}

/// A relay's rejection always has the status of a consumer reject, so its private data carries the
/// status that a direct connect would have had.
void Calls::translate_rejection(rdma_cm_event& event) {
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
  runtime_.warn("a connection through the tunnel failed: " + rejection->reason.str());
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
  const Runtime::Guard guard = runtime_.lock();
  const Call* call = call_of(id);
  if (call == nullptr && view != nullptr) return view->make_virtual(attributes.ah_attr);
  entries_[id].destination = destination_in(attributes);
  destinations_[destination_in(attributes)] =
      call != nullptr ? std::optional(call->relay) : std::nullopt;
}

std::optional<Peer> Calls::peer_in(const ibv_qp_attr& attributes) const {
  const auto found = destinations_.find(destination_in(attributes));
  const std::optional<std::size_t> relay =
      found != destinations_.end() ? found->second : std::nullopt;
  if (!relay) return std::nullopt;
  return Peer{.call = attributes.dest_qp_num, .relay = *relay};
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
    tell_relay(call.relay, wire::CancelConnect{target->source_port});
  }
}

void Calls::tell_relay(std::size_t relay, const wire::Message& message) const {
  for (const LinkPointer& link : links_.open()) {
    if (link->relay == relay) link->send(message);
  }
}

/// After an upgrade, a connect request may reach the new engine before this process has a link to
/// it. So each pending ConnectTarget is sent again on the new link.
void Calls::on_up(const LinkPointer& link) {
  for (const auto& [id, entry] : entries_) {
    const std::optional<Call>& call = entry.call;
    if (call && call->target && call->relay == link->relay) link->send(*call->target);
  }
}

void Calls::on_message(const LinkPointer& link, const wire::Message& message) {
  const auto* caller = std::get_if<wire::CallerInfo>(&message);
  if (caller == nullptr) return;
  const auto query = queries_.find({link.get(), caller->call});
  if (query != queries_.end()) query->second = *caller;
}

void Calls::on_down(const LinkPointer& link) {
  for (auto& [query, answer] : queries_) {
    if (query.first == link.get() && !answer) answer = {.verdict = wire::CallerInfo::unknown};
  }
}

}  // namespace ibrelay::host
