#include "cm/path_finder.hpp"

#include <poll.h>

#include "rdma/address_lookup.hpp"

namespace ibrelay::cm {

void PathFinder::resolve_address(const Address& source, const Address& destination) const {
  if (source.family() != AF_UNSPEC) {
    id_.bind(source.with_partition_of(destination).in_port_space(id_->ps));
  }
  detail::AddressLookup lookup(id_, destination.in_port_space(id_->ps), timeout_);
  while (const int code = await(RDMA_CM_EVENT_ADDR_RESOLVED)) {
    if (!lookup.try_again(id_, code)) throw Error("rdma_resolve_addr", code);
  }
}

int PathFinder::resolve_route() const {
  id_.resolve_route(timeout_);
  return await(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

int PathFinder::await(rdma_cm_event_type expected) const {
  pollfd readable{.fd = channel_.get()->fd, .events = POLLIN};
  ::poll(&readable, 1, static_cast<int>(2 * timeout_.count()));
  const auto event = channel_.poll();
  if (!event) return ETIMEDOUT;
  if (event->get()->event == expected) return 0;
  return event->get()->status != 0 ? std::abs(event->get()->status) : ENODEV;
}

}  // namespace ibrelay::cm
