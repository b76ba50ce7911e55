#pragma once

#include <deque>

#include "cm/messages.hpp"

// What the manager's listeners and legs both need of an rdma_cm id.
namespace ibrelay::cm {

using Events = std::deque<Event>;

/// A copy of an rdma_cm event. The original is acknowledged at once, because destroying an id waits
/// for that.
struct KernelEvent {
  explicit KernelEvent(const CmEvent& event);

  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  rdma_cm_id* listener;
  ReadDepths depths;
  DatagramTarget target;
  PrivateData data;
};

rdma_port_space port_space_of(Transport transport);
/// The id's device. There is none for a wildcard listener, or before the id's ADDR_RESOLVED event
/// has been read.
Port port_of(const rdma_cm_id* id);
Failure failure_of(const Error& error);

/// `error` itself, or a better explanation if it means that no port has the GID in `address`.
Error explain_gid(const Error& error, const Address& address);
/// The id's path. Before its route is resolved, that has only the peer's GID.
Path path_of(const CmId& id);
/// `source`, which may be empty, for a destination that is IPv6 or a GID. For these, Linux takes a
/// path query's traffic class from the source's flow information, and not from the type of service.
Address with_traffic_class(Address source, const Address& destination, std::uint8_t traffic_class);
/// Throws Error, whose code is EADDRINUSE for any clash of ports.
void bind_to(const CmId& id, const EventChannel& channel, const Address& address);

}  // namespace ibrelay::cm
