#include "cm/ids.hpp"
#include <endian.h>
#include <fmt/core.h>
#include <infiniband/ib.h>
#include "base/os/socket.hpp"
#include "cm/subnets.hpp"

namespace ibrelay::cm {
namespace {

/// Returns a source that leaves the choice to the kernel, for a destination that is IPv6 or a GID.
Address any_source_towards(const Address& destination) {
  const bool is_native = destination.family() == AF_IB;
  // A wildcard cannot name the interface of a link-local address.
  if (!is_native && reinterpret_cast<const sockaddr_in6*>(destination.get())->sin6_scope_id != 0) {
    return os::source_towards(destination);
  }
  return Address::from_numeric(is_native ? "gid:::" : "::", 0).value_or(Address());
}

}  // namespace

KernelEvent::KernelEvent(const CmEvent& event)
    : type(event->event),
      status(event->status),
      id(event->id),
      listener(event->listen_id),
      depths{event->param.conn.responder_resources, event->param.conn.initiator_depth},
      target{event->param.ud.ah_attr, event->param.ud.qp_num, event->param.ud.qkey},
      data(event.private_data()) {}

rdma_port_space port_space_of(Transport transport) {
  return transport == Transport::reliable ? RDMA_PS_TCP : RDMA_PS_UDP;
}

Port port_of(const rdma_cm_id* id) {
  if (id->verbs == nullptr) return {};
  return {DeviceName(ibv_get_device_name(id->verbs->device)), id->port_num};
}

Failure failure_of(const Error& error) { return {error.code(), FailureText(error.what())}; }

Error explain_gid(const Error& error, const Address& address) {
  if (address.family() != AF_IB || error.code() != ENODEV) return error;
  // A port has neither its prefix nor its partitions until a subnet manager has brought it up.
  for (const InfinibandPort& port : infiniband_ports()) {
    if (port.state == IBV_PORT_ACTIVE) continue;
    return {"native InfiniBand address", port.is_unmanaged() ? ENETDOWN : EADDRNOTAVAIL,
            fmt::format("no active port has this GID, or its subnet and partition, and {} {}",
                        port.name,
                        port.is_unmanaged() ? "has no subnet manager; start one, such as opensm"
                                            : "has no link; check ibv_devinfo -v")};
  }
  return {"native InfiniBand address", ENODEV,
          "no port here has this GID, or its subnet and partition, or the device refuses "
          "GIDs as Soft-RoCE does; check ibv_devinfo -v, or use an IP address"};
}

Path path_of(const CmId& id) {
  const ibv_sa_path_rec* record = id->route.path_rec;
  if (record == nullptr) return {.peer_gid = id->route.addr.addr.ibaddr.dgid};
  // The interval is computed as in Linux's ib_cm: a round trip, plus the peer's response time. Each
  // time is coded as 4.096 us times a power of two, and is rounded to milliseconds as ib_cm does.
  const auto duration_of = [](int code) {
    return std::chrono::milliseconds(1 << std::clamp(code - 8, 0, 14));
  };
  constexpr int response_time = 20;
  return {record->dgid, be16toh(record->dlid), 128U << record->mtu,
          2 * duration_of(record->packet_life_time) + duration_of(response_time)};
}

Address with_traffic_class(Address source, const Address& destination, std::uint8_t traffic_class) {
  if (source.family() == AF_UNSPEC) source = any_source_towards(destination);
  constexpr unsigned flow_label_bits = 20;
  const __be32 flow = htobe32(std::uint32_t{traffic_class} << flow_label_bits);
  if (source.family() == AF_IB) {
    reinterpret_cast<sockaddr_ib*>(source.get())->sib_flowinfo = flow;
  } else if (source.family() == AF_INET6) {
    reinterpret_cast<sockaddr_in6*>(source.get())->sin6_flowinfo = flow;
  }
  return source;
}

void bind_to(const CmId& id, const EventChannel& channel, const Address& address) {
  try {
    id.bind(address.in_port_space(id->ps));
  } catch (const Error& error) {
    if (error.code() != EADDRNOTAVAIL || address.port() == 0) throw explain_gid(error, address);
    // Linux returns EADDRNOTAVAIL both for a missing address and for a conflict with a wildcard on
    // either side (cma_check_port). Binding without the port fails only if the address is missing.
    bind_to(CmId(channel, id->ps), channel, address.with_port(0));
    throw Error("rdma_bind_addr", EADDRINUSE);
  }
}

}  // namespace ibrelay::cm
