#pragma once

#include <deque>

#include "cm/messages.hpp"

// Functions on rdma_cm ids that the manager's listeners and legs share.
namespace ibrelay::cm {

using Events = std::deque<Event>;

/// A copy of an rdma_cm event. The original is acknowledged at once, because rdma_destroy_id blocks
/// until all of an id's events have been acknowledged.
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
/// Returns the id's device and port. A wildcard listener has none, and nor has an id whose
/// ADDR_RESOLVED event has not been read.
Port port_of(const rdma_cm_id* id);
Failure failure_of(const Error& error);

/// Returns a more helpful error if `error` means that no port has the GID in `address`, and
/// otherwise `error` itself.
Error explain_gid(const Error& error, const Address& address);
/// Returns the id's path. Until the route is resolved, only the peer's GID is filled in.
Path path_of(const CmId& id);
/// Returns `source`, which may be empty, with the traffic class in its flow information. For a
/// destination that is IPv6 or a GID, Linux takes a path query's traffic class from there, and not
/// from the type of service.
Address with_traffic_class(Address source, const Address& destination, std::uint8_t traffic_class);
/// Binds the id. Throws Error, whose code is EADDRINUSE for any conflict over the port.
void bind_to(const CmId& id, const EventChannel& channel, const Address& address);

}  // namespace ibrelay::cm
