#include "cm/manager.hpp"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "ibrelay/verbs.hpp"

namespace ibrelay::cm {
namespace {

/// Long enough for the kernel to repeat a lost disconnect once; destroying the id would stop it.
constexpr auto disconnect_deadline = std::chrono::seconds(6);
/// A removed device raises no event if only wildcard listeners are on it.
constexpr auto device_check_interval = std::chrono::seconds(2);
/// The kernel's own limit. It drops what overflows, and the client sends that again.
constexpr int listen_backlog = 1024;

constexpr int reject_no_listener = 8;
constexpr int reject_by_application = 28;
constexpr int reject_option_unsupported = 35;
constexpr int lookup_rejected = 2;

std::vector<std::string> require_devices() {
  std::vector<std::string> devices = device_names();
  if (devices.empty()) {
    throw std::runtime_error(
        "no RDMA device found; load the adapter's driver, install ibverbs-providers and check "
        "ibv_devices, or make a software one: rdma link add rxe0 type rxe netdev INTERFACE");
  }
  return devices;
}

/// Absent if the list cannot be read, which must not be taken for every device having gone.
std::optional<std::vector<std::string>> try_device_names() {
  errno = 0;
  std::vector<std::string> devices = device_names();
  if (devices.empty() && (errno == ENOMEM || errno == EMFILE || errno == ENFILE)) return {};
  return devices;
}

rdma_port_space port_space(Transport transport) {
  return transport == Transport::reliable ? RDMA_PS_TCP : RDMA_PS_UDP;
}

template <typename Call>
void explaining_gids(const Address& address, Call call) {
  try {
    call();
  } catch (const Error& error) {
    if (address.family() != AF_IB || error.code() != ENODEV) throw;
    throw Error("native InfiniBand address", ENODEV,
                "no port here has this GID, or its subnet and partition, or the device refuses "
                "GIDs as Soft-RoCE does; check ibv_devinfo -v, or use an IP address");
  }
}

void bind_to(const CmId& id, const Address& address) {
  explaining_gids(address, [&] { id.bind(address.in_port_space(id->ps)); });
}

/// The kernel gives a listener the requests of every partition.
bool is_in_partition(const Address& dialled, const Address& listener) {
  constexpr unsigned partition_bits = 0x7fff;  // The top bit tells full members from limited ones.
  const unsigned wanted = listener.partition_key() & partition_bits;
  return wanted == partition_bits || wanted == (dialled.partition_key() & partition_bits);
}

Port port_of(const CmId& id) {
  if (id->verbs == nullptr) return {};
  return {DeviceName(ibv_get_device_name(id->verbs->device)), id->port_num};
}

Failure failure_of(const Error& error) { return {error.code(), FailureText(error.what())}; }

Transitions transitions_of(const CmId& id) {
  if (id->ps == RDMA_PS_UDP) return {.init = id.transition_to(IBV_QPS_INIT)};
  return {id.transition_to(IBV_QPS_INIT), id.transition_to(IBV_QPS_RTR),
          id.transition_to(IBV_QPS_RTS)};
}

rdma_conn_param parameters_of(const Handshake& handshake) {
  const std::span<const std::byte> data = handshake.data.bytes();
  return {.private_data = data.empty() ? nullptr : data.data(),
          .private_data_len = static_cast<std::uint8_t>(data.size()),
          .responder_resources = handshake.depths.served,
          .initiator_depth = handshake.depths.issued,
          .flow_control = 1,
          .retry_count = retry_count,
          .rnr_retry_count = rnr_retry_forever,
          .qp_num = handshake.qp_number};
}

}  // namespace

Manager::Manager(const os::Clock& clock)
    : clock_(clock),
      devices_(require_devices()),
      next_device_check_(clock.now() + device_check_interval) {}

void Manager::send(const Command& command) {
  std::visit([this](const auto& each) { obey(each); }, command);
}

std::optional<Event> Manager::receive() {
  const os::TimePoint now = clock_.now();
  if (now >= next_device_check_) check_devices();
  for (; !lingering_.empty() && lingering_.front().first <= now; lingering_.pop_front()) {
    if (legs_.contains(lingering_.front().second)) drop_leg(lingering_.front().second);
  }
  while (events_.empty()) {
    const std::optional<RawEvent> raw = fetch();
    if (!raw) return std::nullopt;
    handle(*raw);
  }
  const Event event = events_.front();
  events_.pop_front();
  return event;
}

os::TimePoint Manager::due() const {
  if (!events_.empty()) return os::at_once;
  return std::min(next_device_check_, lingering_.empty() ? os::never : lingering_.front().first);
}

void Manager::obey(const Listen& command) {
  try {
    if (!listeners_.contains(command.point)) {
      CmId id(channel_, port_space(command.point.transport));
      // Without this, connections that came through an earlier listener would keep its port.
      int reuse = 1;
      rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse, sizeof(reuse));
      bind_to(id, command.point.address);
      id.listen(listen_backlog);
      listeners_.emplace(command.point, std::move(id));
    }
    events_.emplace_back(Listening{command.point, use_port_of(listeners_.at(command.point))});
  } catch (const Error& error) {
    events_.emplace_back(NotListening{command.point, failure_of(error)});
  }
}

void Manager::obey(const Unlisten& command) { listeners_.erase(command.point); }

void Manager::obey(const Resolve& command) {
  bool bound = false;
  try {
    Leg& leg =
        add_leg(command.leg, {CmId(channel_, port_space(command.transport)), Leg::State::dialling,
                              command.timeout, command.type_of_service});
    // Bound apart, so that a wrong source is not mistaken for an unreachable destination.
    if (command.source.family() != AF_UNSPEC) {
      bind_to(leg.id, command.source.with_partition_of(command.destination));
    }
    bound = true;
    const Address destination = command.destination.in_port_space(leg.id->ps);
    leg.to_resolve_again = destination;
    explaining_gids(command.destination, [&] {
      leg.id.resolve_address({}, destination, CmId::first_try_of(command.timeout));
    });
  } catch (const Error& error) {
    events_.emplace_back(Failed{command.leg, failure_of(error), !bound});
  }
}

void Manager::obey(const Join& command) {
  try {
    Leg& leg = add_leg(command.leg, {CmId(channel_, RDMA_PS_UDP), Leg::State::dialling});
    leg.id.bind(command.source);
    Address group = command.group;
    if (rdma_join_multicast(leg.id.get(), group.get(), nullptr) != 0) {
      throw Error("rdma_join_multicast", errno);
    }
    leg.group = group;
  } catch (const Error& error) {
    events_.emplace_back(Failed{command.leg, failure_of(error)});
  }
}

void Manager::obey(const Close& command) {
  const auto found = legs_.find(command.leg);
  if (found == legs_.end()) {
    events_.emplace_back(Closed{command.leg});
    return;
  }
  Leg& leg = found->second;
  const Leg::State state = std::exchange(leg.state, Leg::State::lingering);
  if (state == Leg::State::requested) {
    // If this fails, the client has gone, or destroying the id rejects it.
    rdma_reject(leg.id.get(), command.rejection.bytes().data(),
                static_cast<std::uint8_t>(command.rejection.bytes().size()));
  } else if (state == Leg::State::over) {
    leg.id.disconnect();
  } else if (state == Leg::State::connected && leg.id.disconnect()) {
    lingering_.emplace_back(clock_.now() + disconnect_deadline, command.leg);
    return;
  }
  drop_leg(command.leg);
}

template <typename LegCommand>
void Manager::obey(const LegCommand& command) {
  const auto found = legs_.find(command.leg);
  if (found == legs_.end()) return;
  try {
    apply(found->second, command);
  } catch (const Error& error) {
    events_.emplace_back(Failed{command.leg, failure_of(error)});
  }
}

void Manager::apply(Leg& leg, const Connect& command) {
  leg.id.connect(parameters_of(command.handshake));
}

void Manager::apply(Leg& leg, const LocalEce& command) {
  // If this fails, the leg comes up without the options.
  ibv_ece ece = command.ece;
  rdma_set_local_ece(leg.id.get(), &ece);
}

void Manager::apply(Leg& leg, const Accept& command) {
  leg.id.accept(parameters_of(command.handshake));
  leg.state = Leg::State::dialling;
}

void Manager::apply(Leg& leg, const Establish& /*command*/) {
  // The backend may have given up meanwhile, and control will hear of that.
  if (leg.state != Leg::State::dialling) return;
  leg.id.establish();
  leg.state = Leg::State::connected;
}

void Manager::apply(Leg& leg, const Notify& /*command*/) {
  // It fails harmlessly if the leg has come up in the usual way.
  if (leg.state == Leg::State::dialling) rdma_notify(leg.id.get(), IBV_EVENT_COMM_EST);
}

std::optional<Manager::RawEvent> Manager::fetch() {
  try {
    const std::optional<CmEvent> fetched = channel_.poll();
    if (!fetched) return std::nullopt;
    const rdma_cm_event& event = *fetched->get();
    return RawEvent{event.event,
                    event.status,
                    event.id,
                    event.listen_id,
                    {event.param.conn.responder_resources, event.param.conn.initiator_depth},
                    {event.param.ud.ah_attr, event.param.ud.qp_num, event.param.ud.qkey},
                    PrivateData(fetched->private_data())};
  } catch (const Error&) {
    // Whatever waits for an event has a deadline, which covers one that is lost.
    return std::nullopt;
  }
}

void Manager::handle(const RawEvent& raw) {
  if (raw.type == RDMA_CM_EVENT_CONNECT_REQUEST) return on_request(raw);
  if (raw.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    return forget_device(ibv_get_device_name(raw.id->verbs->device));
  }
  const auto named = names_.find(raw.id);
  if (named == names_.end()) return;
  const LegId name = named->second;
  Leg& leg = legs_.at(name);
  if (leg.state == Leg::State::lingering) {
    if (raw.type == RDMA_CM_EVENT_DISCONNECTED) drop_leg(name);
    return;
  }
  try {
    on_leg_event(name, leg, raw);
  } catch (const Error& error) {
    events_.emplace_back(Failed{name, failure_of(error)});
  }
}

void Manager::on_request(const RawEvent& raw) {
  CmId id(raw.id);
  const auto listener = std::ranges::find_if(
      listeners_, [&](const auto& each) { return each.second.get() == raw.listener; });
  if (!is_in_partition(id.local_address(), listener->first.address)) return;
  try {
    const Requested request{
        {++last_connection_, 0}, listener->first, id.local_address(), id.peer_address(),
        use_port_of(id),         raw.depths,      raw.data,           transitions_of(id)};
    add_leg(request.leg, {std::move(id), Leg::State::requested});
    events_.emplace_back(request);
  } catch (const Error&) {
    // The client has cancelled already. If it has not, destroying the id rejects it.
  }
}

void Manager::on_leg_event(LegId name, Leg& leg, const RawEvent& raw) {
  switch (raw.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (leg.type_of_service) leg.id.set_type_of_service(*leg.type_of_service);
      leg.id.resolve_route(leg.timeout);
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      events_.emplace_back(Resolved{name, leg.id.local_address(), use_port_of(leg.id),
                                    leg.id.transition_to(IBV_QPS_INIT)});
      break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      events_.emplace_back(Responded{name, raw.depths, raw.data, transitions_of(leg.id)});
      break;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
      events_.emplace_back(
          Joined{name, raw.target, use_port_of(leg.id), leg.id.transition_to(IBV_QPS_INIT)});
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      if (leg.id->ps == RDMA_PS_UDP) {
        events_.emplace_back(Located{name, raw.target, raw.data});
        break;
      }
      leg.state = Leg::State::connected;
      events_.emplace_back(Established{name});
      break;
    case RDMA_CM_EVENT_DISCONNECTED:
      leg.state = Leg::State::over;
      events_.emplace_back(Disconnected{name});
      break;
    case RDMA_CM_EVENT_ADDR_ERROR: resolve_again(leg, std::abs(raw.status)); break;
    case RDMA_CM_EVENT_ROUTE_ERROR: throw Error("rdma_resolve_route", std::abs(raw.status));
    case RDMA_CM_EVENT_MULTICAST_ERROR: throw Error("rdma_join_multicast", std::abs(raw.status));
    case RDMA_CM_EVENT_CONNECT_ERROR: throw Error("rdma_connect", EPROTO);
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_UNREACHABLE: on_refusal(name, leg, raw); break;
    default: break;
  }
}

void Manager::resolve_again(Leg& leg, int code) {
  const std::optional<Address> destination = std::exchange(leg.to_resolve_again, std::nullopt);
  if (code != ETIMEDOUT || !destination) throw Error("rdma_resolve_addr", code);
  leg.id.resolve_address({}, *destination, leg.timeout);
}

void Manager::on_refusal(LegId name, Leg& leg, const RawEvent& raw) {
  leg.state = Leg::State::over;
  const int status = raw.status;
  const bool rejected = raw.type == RDMA_CM_EVENT_REJECTED;
  if (rejected ? status == reject_by_application || status == reject_option_unsupported
               : status == lookup_rejected) {
    events_.emplace_back(Rejected{name, raw.data});
  } else if (status < 0) {
    throw Error("rdma_connect", -status, "check that the peer's host is up");
  } else if (!rejected || status == reject_no_listener) {
    throw Error("rdma_connect", ECONNREFUSED, "nothing listens there; start the server");
  } else {
    throw Error("rdma_connect", ECONNREFUSED,
                fmt::format("the peer's connection manager gave reason {}", status));
  }
}

Manager::Leg& Manager::add_leg(LegId name, Leg leg) {
  names_[leg.id.get()] = name;
  return legs_.emplace(name, std::move(leg)).first->second;
}

void Manager::drop_leg(LegId name) {
  const auto found = legs_.find(name);
  if (found->second.state == Leg::State::lingering) events_.emplace_back(Closed{name});
  if (auto& group = found->second.group) rdma_leave_multicast(found->second.id.get(), group->get());
  names_.erase(found->second.id.get());
  legs_.erase(found);
}

Port Manager::use_port_of(const CmId& id) {
  const Port port = port_of(id);
  if (port.number != 0 && std::ranges::count(devices_, port.device.str()) == 0) {
    devices_.push_back(port.device.str());
  }
  return port;
}

void Manager::check_devices() {
  next_device_check_ = clock_.now() + device_check_interval;
  const std::optional<std::vector<std::string>> present = try_device_names();
  if (!present) return;
  for (const std::string& device : std::exchange(devices_, *present)) {
    if (std::ranges::find(*present, device) == present->end()) forget_device(device);
  }
}

/// The kernel completes a removal only when no process has anything open on the device.
void Manager::forget_device(const std::string& device) {
  const auto is_on_it = [&](const CmId& id) { return port_of(id).device.str() == device; };
  std::vector<LegId> lost;
  for (const auto& [name, leg] : legs_) {
    if (is_on_it(leg.id)) lost.push_back(name);
  }
  for (const LegId name : lost) drop_leg(name);
  std::erase_if(listeners_, [&](const auto& listener) {
    if (!is_on_it(listener.second)) return false;
    events_.emplace_back(NotListening{listener.first, {ENODEV, FailureText("its device is gone")}});
    return true;
  });

  // Listing the devices is the only way to make librdmacm close the context that it caches.
  if (ibv_context** contexts = rdma_get_devices(nullptr)) rdma_free_devices(contexts);
  std::erase(devices_, device);
  const std::optional<std::vector<std::string>> present = try_device_names();
  events_.emplace_back(DeviceRemoved{DeviceName(device), present && present->empty()});
}

}  // namespace ibrelay::cm
