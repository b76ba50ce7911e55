#include "cm/legs.hpp"

#include <fmt/core.h>

#include <utility>
#include "cm/subnets.hpp"

namespace ibrelay::cm {
namespace {

// The reasons in an InfiniBand REJ packet, and the status of a rejected datagram lookup.
constexpr int reject_no_listener = 8;
constexpr int reject_stale_connection = 10;
constexpr int reject_by_application = 28;
constexpr int reject_option_unsupported = 35;
constexpr int lookup_rejected = 2;

rdma_conn_param parameters_of(const Handshake& handshake) {
  return detail::parameters_for(handshake.qp_number, handshake.depths, handshake.data.bytes());
}

Address source_of(const Resolve& command) {
  const bool has_class = command.type_of_service && command.destination.family() != AF_INET;
  return (has_class
              ? with_traffic_class(command.source, command.destination, *command.type_of_service)
              : command.source)
      .with_partition_of(command.destination);
}

/// How long to keep a disconnecting id. It lets the kernel resend a lost disconnect request once,
/// which destroying the id would prevent.
os::Duration disconnect_timeout(const CmId& id) {
  return path_of(id).resend_interval + std::chrono::seconds(1);
}

Error device_is_gone(std::string_view call) {
  return {call, ENODEV, "the device seems to have been removed; check rdma link"};
}

/// The status is -1 if the kernel succeeded, but librdmacm could no longer fetch the result.
Error error_from_status(std::string_view call, int status) {
  return status == -1 ? device_is_gone(call) : Error(call, std::abs(status));
}

}  // namespace

Legs::Legs(const os::Clock& clock, std::shared_ptr<const EventChannel> channel,
           KnownDevices& devices, SessionIds& session_ids, Events& events, os::Watches& watches,
           const os::Launcher& launch)
    : clock_(clock),
      channel_(std::move(channel)),
      devices_(devices),
      session_ids_(session_ids),
      events_(events),
      route_lookups_(channel_, watches, launch, [this](LegId leg, const Error& error) {
        events_.emplace_back(Failed{leg, failure_of(error)});
      }) {}

void Legs::execute(const Resolve& command) {
  bool bound = false;
  try {
    Leg& leg =
        add(command.leg, CmId(*channel_, port_space_of(command.transport)), Leg::State::resolving);
    leg.destination = command.destination;
    leg.lookup_deadline = clock_.now() + command.timeout;
    leg.type_of_service = command.type_of_service;
    leg.address_only = command.address_only;
    const CmId& id = *leg.id;
    // Binding is a call of its own, so that a wrong source is not taken for a wrong destination.
    if (const Address source = source_of(command); source.family() != AF_UNSPEC) {
      bind_to(id, *channel_, source);
    }
    bound = true;
    leg.address_lookup = {id, command.destination.in_port_space(id->ps), command.timeout};
  } catch (const Error& error) {
    events_.emplace_back(
        Failed{command.leg, failure_of(explain_gid(error, command.destination)), !bound});
  }
}

void Legs::execute(const Join& command) {
  try {
    Leg& leg = add(command.leg, CmId(*channel_, RDMA_PS_UDP), Leg::State::connecting);
    leg.id->bind(command.source);
    Address group = command.group;
    if (rdma_join_multicast(leg.id->get(), group.get(), nullptr) != 0) {
      throw Error("rdma_join_multicast", errno);
    }
    leg.group = group;
  } catch (const Error& error) {
    events_.emplace_back(Failed{command.leg, failure_of(error)});
  }
}

void Legs::execute(const LocalEce& command) {
  with_leg(command.leg, [&](const Leg& leg) {
    // If this fails, the leg comes up without the options.
    ibv_ece ece = command.ece;
    rdma_set_local_ece(leg.id->get(), &ece);
  });
}

void Legs::execute(const Connect& command) {
  with_leg(command.leg, [&](Leg& leg) {
    leg.ends_with_client = command.ends_with_client;
    leg.id->connect(parameters_of(command.handshake));
  });
}

void Legs::execute(const Accept& command) {
  with_leg(command.leg, [&](Leg& leg) {
    leg.id->accept(parameters_of(command.handshake));
    leg.state = Leg::State::connecting;
  });
}

void Legs::execute(const Establish& command) {
  with_leg(command.leg, [](Leg& leg) {
    // The backend may have disconnected meanwhile, which `control` learns from a separate event.
    if (leg.state != Leg::State::connecting) return;
    leg.id->establish();
    leg.state = Leg::State::connected;
  });
}

void Legs::execute(const Notify& command) {
  with_leg(command.leg, [](const Leg& leg) {
    // The call fails harmlessly if the leg has come up in the usual way.
    if (leg.state == Leg::State::connecting) rdma_notify(leg.id->get(), IBV_EVENT_COMM_EST);
  });
}

void Legs::execute(const Close& command) {
  const auto found = legs_.find(command.leg);
  if (found == legs_.end()) {
    events_.emplace_back(Closed{command.leg});
    return;
  }
  const CmId& id = *found->second.id;
  const Leg::State state = std::exchange(found->second.state, Leg::State::closing);
  if (state == Leg::State::requested) {
    // If this fails, the client has gone, or destroying the id rejects it.
    rdma_reject(id.get(), command.rejection.bytes().data(),
                static_cast<std::uint8_t>(command.rejection.bytes().size()));
  } else if (state == Leg::State::ended) {
    id.disconnect();
  } else if (state == Leg::State::disconnecting ||
             (state == Leg::State::connected && id.disconnect())) {
    closing_.emplace(clock_.now() + disconnect_timeout(id), command.leg);
    return;
  }
  remove(command.leg);
}

void Legs::with_leg(LegId name, const std::function<void(Leg&)>& action) {
  const auto found = legs_.find(name);
  if (found == legs_.end()) return;
  try {
    action(found->second);
  } catch (const Error& error) {
    events_.emplace_back(Failed{name, failure_of(error)});
  }
}

void Legs::on_request(CmId id, const Listeners::Match& listener, const KernelEvent& event) {
  try {
    Requested request{
        {session_ids_.next(), 0}, listener.point, id.local_address(), id.peer_address(),
        devices_.use_port_of(id), event.depths,   event.data,         detail::transitions_of(id)};
    // On RoCE, the kernel makes up the id's own GIDs from the addresses that the client gave.
    const ibv_sa_path_rec* path = id->route.path_rec;
    request.local_gid = path != nullptr ? path->sgid : id->route.addr.addr.ibaddr.sgid;
    request.peer_gid = path != nullptr ? path->dgid : id->route.addr.addr.ibaddr.dgid;
    request.is_misdirected = listener.is_misdirected;
    const Leg& leg = add(request.leg, std::move(id), Leg::State::requested);
    events_.emplace_back(request);
    report_ece(request.leg, *leg.id);
  } catch (const Error&) {
    // The client has cancelled already. If it has not, destroying the id rejects it.
  }
}

void Legs::on(const KernelEvent& event) {
  const auto named = names_.find(event.id);
  if (named == names_.end()) return;
  const LegId name = named->second;
  if (legs_.at(name).state != Leg::State::closing) {
    with_leg(name, [&](Leg& leg) { advance(name, leg, event); });
  } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
    remove(name);
  }
}

void Legs::advance(LegId name, Leg& leg, const KernelEvent& event) {
  const CmId& id = *leg.id;
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      devices_.use_port_of(id);
      if (leg.address_only) {
        events_.emplace_back(Resolved{.leg = name, .path = path_of(id)});
        break;
      }
      if (leg.type_of_service) id.set_type_of_service(*leg.type_of_service);
      look_up_route(name, leg);
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      events_.emplace_back(Resolved{name, id.local_address(), devices_.use_port_of(id),
                                    id.transition_to(IBV_QPS_INIT), path_of(id)});
      leg.state = Leg::State::connecting;
      break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      report_ece(name, id);
      events_.emplace_back(Responded{name, event.depths, event.data, detail::transitions_of(id)});
      break;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
      events_.emplace_back(
          Joined{name, event.target, devices_.use_port_of(id), id.transition_to(IBV_QPS_INIT)});
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      if (id->ps == RDMA_PS_UDP) {
        events_.emplace_back(Located{name, event.target, event.data});
        break;
      }
      leg.state = Leg::State::connected;
      events_.emplace_back(Established{name});
      break;
    case RDMA_CM_EVENT_DISCONNECTED:
      leg.state = Leg::State::ended;
      events_.emplace_back(Disconnected{name});
      if (name.attempt == 0) disconnect_server_legs(name.connection);
      break;
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_UNREACHABLE:
      leg.state = Leg::State::ended;
      on_rejected_or_unreachable(name, event);
      break;
    case RDMA_CM_EVENT_ADDR_ERROR:
      if (event.status == -ETIMEDOUT) require_managed_port(id, leg.destination);
      if (leg.address_lookup.try_again(id, std::abs(event.status))) break;
      throw error_from_status("rdma_resolve_addr", event.status);
    case RDMA_CM_EVENT_ROUTE_ERROR:
      if (event.status == -1) throw device_is_gone("rdma_resolve_route");
      route_lookups_.start(name, leg.id, [code = std::abs(event.status)](const CmId& failed) {
        throw explain_path_failure(failed, code);
      });
      break;
    case RDMA_CM_EVENT_MULTICAST_ERROR: throw Error("rdma_join_multicast", std::abs(event.status));
    case RDMA_CM_EVENT_CONNECT_ERROR: throw Error("rdma_connect", EPROTO);
    case RDMA_CM_EVENT_DEVICE_REMOVAL: throw device_is_gone("rdma_resolve_addr");
    default: break;
  }
}

void Legs::look_up_route(LegId name, const Leg& leg) {
  // The query must fail before `control` gives up, or a silent subnet manager would be taken for a
  // silent peer.
  const auto timeout = std::max(
      std::chrono::ceil<std::chrono::milliseconds>((leg.lookup_deadline - clock_.now()) * 3 / 4),
      std::chrono::milliseconds(1));
  route_lookups_.start(name, leg.id, [timeout](const CmId& id) { id.resolve_route(timeout); });
}

void Legs::on_rejected_or_unreachable(LegId name, const KernelEvent& event) {
  const int status = event.status;
  const bool rejected = event.type == RDMA_CM_EVENT_REJECTED;
  if (rejected ? status == reject_by_application || status == reject_option_unsupported
               : status == lookup_rejected) {
    events_.emplace_back(Rejected{name, event.data});
  } else if (status < 0) {
    throw Error("rdma_connect", -status, "check that the peer's host is up");
  } else if (!rejected || status == reject_no_listener) {
    throw Error("rdma_connect", ECONNREFUSED, "nothing listens there; start the server");
  } else if (status == reject_stale_connection) {
    throw Error("rdma_connect", ESTALE,
                "the peer still remembers an earlier connection with this QP number; try again");
  } else {
    throw Error("rdma_connect", ECONNREFUSED,
                fmt::format("the peer's connection manager gave reason {}", status));
  }
}

void Legs::disconnect_server_legs(std::uint64_t connection) {
  const auto end = legs_.lower_bound({connection + 1, 0});
  for (auto each = legs_.lower_bound({connection, 1}); each != end; ++each) {
    Leg& leg = each->second;
    if (leg.ends_with_client && leg.state == Leg::State::connected && leg.id->disconnect()) {
      leg.state = Leg::State::disconnecting;
    }
  }
}

void Legs::report_ece(LegId name, const CmId& id) {
  ibv_ece ece{};
  if (rdma_get_remote_ece(id.get(), &ece) == 0 && ece.vendor_id != 0) {
    events_.emplace_back(PeerEce{name, ece});
  }
}

void Legs::lose_device(const std::string& device) {
  route_lookups_.on_device_removed();
  std::vector<LegId> lost;
  for (const auto& [name, leg] : legs_) {
    if (port_of(leg.id->get()).device.str() == device) lost.push_back(name);
  }
  for (const LegId name : lost) {
    // `control` learns a leg's device from Resolved, so it cannot tell that DeviceRemoved applies
    // to a leg that is still resolving.
    if (legs_.at(name).state == Leg::State::resolving) {
      events_.emplace_back(Failed{name, failure_of(device_is_gone("rdma_resolve_route"))});
    }
    remove(name);
  }
}

void Legs::expire(os::TimePoint now) {
  while (next_expiry() <= now) {
    const LegId name = closing_.extract(closing_.begin()).mapped();
    if (legs_.contains(name)) remove(name);
  }
}

os::TimePoint Legs::next_expiry() const {
  return closing_.empty() ? os::never : closing_.begin()->first;
}

Legs::Leg& Legs::add(LegId name, CmId id, Leg::State state) {
  names_[id.get()] = name;
  return legs_.emplace(name, Leg{std::make_shared<const CmId>(std::move(id)), state}).first->second;
}

void Legs::remove(LegId name) {
  const auto found = legs_.find(name);
  Leg& leg = found->second;
  if (leg.state == Leg::State::closing) events_.emplace_back(Closed{name});
  if (leg.group) rdma_leave_multicast(leg.id->get(), leg.group->get());
  route_lookups_.cancel(name);
  names_.erase(leg.id->get());
  legs_.erase(found);
}

}  // namespace ibrelay::cm
