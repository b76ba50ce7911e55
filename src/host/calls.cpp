#include "host/calls.hpp"

#include <fmt/core.h>

#include <cstring>

namespace ibrelay::host {
namespace {

/// A relay that is being upgraded or reloaded has no usable link for a moment.
constexpr std::chrono::seconds relink_patience{2};

bool is_ip(const sockaddr* address) {
  return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

void set_peer(rdma_cm_id& id, const Address& peer) {
  std::memcpy(&id.route.addr.dst_storage, peer.get(), sizeof(id.route.addr.dst_storage));
}

int fail_with(int code) {
  errno = code;
  return -1;
}

}  // namespace

Calls::Calls(Core& core, Links& links, const PortViews& views)
    : core_(core), links_(links), views_(views), turn_(static_cast<std::size_t>(getpid())) {
  links.add(*this);
}

int Calls::resolve(rdma_cm_id* id, sockaddr* destination, int port_space, const Resolve& real) {
  if (!is_ip(destination) || !views_.is_far(wire::ip_of(Address(destination)))) {
    if (id != nullptr) forget(id);
    return real(destination, id);
  }
  if (port_space != RDMA_PS_TCP) {
    return fail_with(core_.refuse("an rdma_cm port space other than RDMA_PS_TCP"));
  }
  Call call{.peer = Address(destination)};
  Address relay;
  {
    Core::Guard guard = core_.enter();
    const std::optional<std::size_t> chosen = choose_relay(id, guard);
    if (!chosen) return fail_with(EHOSTUNREACH);
    call.relay = *chosen;
    relay = links_.relays()[call.relay];
    // Another thread may fetch the event before the call returns.
    if (id != nullptr) calls_.insert_or_assign(id, call);
  }
  const bool makes_id = id == nullptr;
  const int result = real(relay.get(), id);
  if (result == 0) {
    const Core::Guard guard = core_.enter();
    if (makes_id) calls_.insert_or_assign(id, call);
    if (calls_.contains(id)) set_peer(*id, call.peer);
  }
  return result;
}

std::optional<std::size_t> Calls::choose_relay(const rdma_cm_id* id, Core::Guard& guard) {
  const PortView* view =
      id != nullptr && id->verbs != nullptr ? views_.find(id->verbs, id->port_num) : nullptr;
  const os::TimePoint deadline = core_.now() + relink_patience;
  core_.wait_until(guard, [&] { return !links_.usable(view).empty() || core_.now() >= deadline; });
  const std::vector<LinkPointer> usable = links_.usable(view);
  if (!usable.empty()) return usable[turn_++ % usable.size()]->relay;
  core_.complain("no relay can take a new connection. " + links_.failures());
  return std::nullopt;
}

int Calls::resolve_route(rdma_cm_id* id, const std::function<int()>& real) {
  {
    // Where ibacm runs, librdmacm asks it for the path to this address.
    const Core::Guard guard = core_.enter();
    if (calls_.contains(id)) set_peer(*id, links_.relays()[calls_.at(id).relay]);
  }
  const int result = real();
  const int code = errno;
  const Core::Guard guard = core_.enter();
  if (calls_.contains(id)) set_peer(*id, calls_.at(id).peer);
  errno = code;
  return result;
}

void Calls::announce_connect(rdma_cm_id* id) {
  const Core::Guard guard = core_.enter();
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  Call& call = found->second;
  const wire::Dial dial{wire::ip_of(call.peer), call.peer.port(),
                        Address(rdma_get_local_addr(id)).port()};
  call.dial = dial;
  tell_relay(call.relay, dial);
}

bool Calls::restore(rdma_cm_event& event) {
  Core::Guard guard = core_.enter();
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST && !identify(event, guard)) return false;
  const auto found = calls_.find(event.id);
  if (found == calls_.end()) {
    const bool has_address =
        event.id->ps == RDMA_PS_UDP && event.event == RDMA_CM_EVENT_ESTABLISHED;
    const PortView* view = has_address ? views_.find(event.id->verbs, event.id->port_num) : nullptr;
    if (view != nullptr) view->make_virtual(event.param.ud.ah_attr);
    return true;
  }
  set_peer(*event.id, found->second.peer);
  undial(found->second);
  if (event.event == RDMA_CM_EVENT_REJECTED) translate_rejection(event);
  return true;
}

bool Calls::identify(rdma_cm_event& request, Core::Guard& guard) {
  const std::uint32_t number = request.param.conn.qp_num;
  if (request.id->ps != RDMA_PS_TCP || number < wire::first_call) return true;
  const Address source = Address(rdma_get_peer_addr(request.id)).with_port(0);
  // During an upgrade, either of a relay's links may be the one whose engine has the call.
  for (const LinkPointer& link : std::vector(links_.open())) {
    if (link->address().with_port(0) != source || link->state() == Link::State::down) continue;
    const std::pair<const Link*, std::uint32_t> question(link.get(), number);
    questions_[question].reset();
    link->send(wire::Identify{number});
    core_.wait_until(guard, [&] { return questions_.at(question).has_value(); });
    const wire::Caller caller = questions_.extract(question).mapped().value_or(wire::Caller());
    if (caller.verdict == wire::Caller::unknown) continue;
    if (caller.verdict != wire::Caller::known) return false;
    calls_.insert_or_assign(request.id,
                            Call{link->relay, wire::address_of(caller.host, caller.port)});
    break;
  }
  return true;
}

/// A relay can only reject as an application does, so it says what the status should have been.
void Calls::translate_rejection(rdma_cm_event& event) {
  rdma_conn_param& parameters = event.param.conn;
  if (parameters.private_data == nullptr) return;
  const std::span data(static_cast<const std::byte*>(parameters.private_data),
                       parameters.private_data_len);
  const auto rejection = wire::read_marked<wire::Rejection>(data);
  if (!rejection) return;
  // The bytes belong to the event, which the program has yet to see.
  std::memset(const_cast<std::byte*>(data.data()), 0, data.size());
  if (rejection->status != 0) event.status = rejection->status;
  if (rejection->status < 0) event.event = RDMA_CM_EVENT_UNREACHABLE;
  core_.complain("a connection through the tunnel failed: " + rejection->reason.str());
}

Calls::Destination Calls::destination_in(const ibv_qp_attr& attributes) {
  return {attributes.dest_qp_num, attributes.ah_attr.dlid,
          std::to_array(attributes.ah_attr.grh.dgid.raw)};
}

void Calls::note_attributes(rdma_cm_id* id, ibv_qp_attr& attributes, int mask) {
  if ((mask & IBV_QP_AV) == 0) return;
  const Core::Guard guard = core_.enter();
  if (const auto found = calls_.find(id); found != calls_.end()) {
    found->second.destination = destination_in(attributes);
    relays_[destination_in(attributes)] = found->second.relay;
  } else if (const PortView* view = views_.find(id->verbs, id->port_num)) {
    view->make_virtual(attributes.ah_attr);
  }
}

std::optional<Peer> Calls::peer_in(const ibv_qp_attr& attributes) const {
  const auto found = relays_.find(destination_in(attributes));
  if (found == relays_.end()) return std::nullopt;
  return Peer{.call = attributes.dest_qp_num, .relay = found->second};
}

void Calls::forget(rdma_cm_id* id) {
  const Core::Guard guard = core_.enter();
  auto entry = calls_.extract(id);
  if (!entry) return;
  undial(entry.mapped());
  if (const auto& destination = entry.mapped().destination) relays_.erase(*destination);
}

void Calls::undial(Call& call) {
  if (const auto dial = std::exchange(call.dial, std::nullopt)) {
    tell_relay(call.relay, wire::Undial{dial->source_port});
  }
}

void Calls::tell_relay(std::size_t relay, const wire::Message& message) const {
  for (const LinkPointer& link : links_.open()) {
    if (link->relay == relay) link->send(message);
  }
}

/// A request may have reached a new engine before this process did.
void Calls::on_up(const LinkPointer& link) {
  for (const auto& [id, call] : calls_) {
    if (call.dial && call.relay == link->relay) link->send(*call.dial);
  }
}

void Calls::on_message(const LinkPointer& link, const wire::Message& message) {
  const auto* caller = std::get_if<wire::Caller>(&message);
  if (caller == nullptr) return;
  const auto question = questions_.find({link.get(), caller->call});
  if (question != questions_.end()) question->second = *caller;
}

void Calls::on_down(const LinkPointer& link) {
  for (auto& [question, answer] : questions_) {
    if (question.first == link.get() && !answer) answer = {.verdict = wire::Caller::unknown};
  }
}

}  // namespace ibrelay::host
