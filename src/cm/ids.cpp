#include "cm/ids.hpp"

namespace ibrelay::cm {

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
  return {"native InfiniBand address", ENODEV,
          "no port here has this GID, or its subnet and partition, or the device refuses "
          "GIDs as Soft-RoCE does; check ibv_devinfo -v, or use an IP address"};
}

void bind_to(const CmId& id, const EventChannel& channel, const Address& address) {
  try {
    id.bind(address.in_port_space(id->ps));
  } catch (const Error& error) {
    if (error.code() != EADDRNOTAVAIL || address.port() == 0) throw explain_gid(error, address);
    // Linux gives that code for a missing address, and also for a clash with a wildcard on either
    // side (cma_check_port). Only the first also fails without the port.
    bind_to(CmId(channel, id->ps), channel, address.with_port(0));
    throw Error("rdma_bind_addr", EADDRINUSE);
  }
}

}  // namespace ibrelay::cm
