// Binding, listening and resolving.

#include <arpa/inet.h>
#include <infiniband/ib.h>

#include "fabric/cm.hpp"

namespace ibrelay::model {
namespace {

constexpr int largest_backlog = 1024;

bool has_partition(const Port& port, std::uint16_t key) {
  constexpr std::uint16_t without_membership_bit = 0x7fff;
  return std::ranges::any_of(port.partitions, [&](std::uint16_t own) {
    return ((own ^ key) & without_membership_bit) == 0;
  });
}

/// The service ID of a native address must lie in the id's port space.
bool suits_port_space(const Id& id, const sockaddr* address) {
  if (address->sa_family != AF_IB || id.ps == RDMA_PS_IB) return true;
  const auto* native = reinterpret_cast<const sockaddr_ib*>(address);
  const std::uint64_t mask = be64toh(native->sib_sid_mask) & RDMA_IB_IP_PS_MASK;
  return (be64toh(native->sib_sid) & mask) == (static_cast<std::uint64_t>(id.ps) << 16 & mask);
}

bool own_family_only(const Id& id) {
  return id.own_family_only.value_or(id.local.family != AF_INET6);
}

/// The errno value for a clash of ports, as cma_check_port in Linux chooses it. Zero for none.
int clash_of(const Id& id, bool to_listen) {
  const auto [first, last] = state().bindings.equal_range(id.local.port);
  for (auto binding = first; binding != last; ++binding) {
    const Id& other = *binding->second;
    if (&other == &id || other.host != id.host || other.ps != id.ps) continue;
    if (!other.holds_port_number) continue;
    if (!to_listen && id.reuses_address && other.reuses_address) continue;
    if (other.local.family != id.local.family && own_family_only(id) && own_family_only(other)) {
      continue;
    }
    if (id.local.is_wildcard() || other.local.is_wildcard()) return EADDRNOTAVAIL;
    if (id.local.gid == other.local.gid) return EADDRINUSE;
  }
  return 0;
}

/// The routing table: the first of the host's addresses in the destination's subnet.
std::optional<Gid> source_for(const Id& id) {
  for (const Device* device : id.host->devices) {
    if (!device->present || (id.remote.family == AF_IB && !device->spec.af_ib)) continue;
    for (const Port& port : device->ports) {
      for (const std::optional<Gid>& gid : port.gids) {
        if (!gid || !port.active) continue;
        const bool takes_group = is_multicast(id.remote.gid) && is_ipv4(*gid);
        if (!takes_group && !in_same_subnet(*gid, id.remote.gid)) continue;
        // Every port's own GID is in one subnet, so a test with two must name its source.
        return gid;
      }
    }
  }
  return std::nullopt;
}

int start_resolving(Id& id, const sockaddr* source, const sockaddr* destination) {
  if (id.phase == Phase::idle) {
    const sockaddr_storage any{.ss_family = destination->sa_family};
    const bool named = source != nullptr && source->sa_family != AF_UNSPEC;
    const int code = bind_id(id, named ? source : reinterpret_cast<const sockaddr*>(&any));
    if (code != 0) return code;
  }
  if (id.phase != Phase::bound || id.local.family != destination->sa_family) return EINVAL;
  id.remote = Endpoint::from(destination);
  if (id.remote.family == AF_IB && id.port == nullptr && !source_for(id)) return ENODEV;
  id.phase = Phase::resolving_address;
  return 0;
}

void finish_resolving(Id& id, Duration timeout) {
  if (id.phase != Phase::resolving_address) return;
  const int status = resolve_now(id);
  if (status == 0) {
    id.report(RDMA_CM_EVENT_ADDR_RESOLVED);
    return;
  }
  state().after(status == -ETIMEDOUT ? timeout : 0s, [&id, status] {
    if (id.phase != Phase::resolving_address) return;
    id.phase = Phase::bound;
    id.report(RDMA_CM_EVENT_ADDR_ERROR, status);
  });
}

void record_route(Id& id) {
  id.phase = Phase::route_resolved;
  id.path = {.dgid = to_ibv_gid(id.remote.gid), .sgid = to_ibv_gid(id.local.gid)};
  id.path.mtu = static_cast<std::uint8_t>(id.port->device->spec.mtu);
  id.path.dlid = htons(id.path_to(id.remote.gid).dlid);
  id.path.sl = id.service_level;
  id.path.traffic_class = id.type_of_service;
  id.route.path_rec = &id.path;
  id.route.num_paths = 1;
}

bool listens_at(const Id& id, const Id& client, const Port& port) {
  return id.phase == Phase::listening && id.host == port.device->host && id.ps == client.ps &&
         id.datagrams() == client.datagrams() && (id.port == nullptr || id.port == &port);
}

int start_route_lookup(Id& id) {
  const Call call("rdma_resolve_route");
  if (const int code = id.refusal(call)) return code;
  if (id.phase != Phase::address_resolved) return EINVAL;
  if (id.verbs == nullptr) return call.misuse("ADDR_RESOLVED is still unread");
  id.phase = Phase::resolving_route;
  state().after(id.host->route_lookup_time + state().delay(state().timing.cm), [&id] {
    if (id.phase != Phase::resolving_route) return;
    if (id.remote.family == AF_IB && state().port_with(id.remote.gid) == nullptr) {
      id.phase = Phase::address_resolved;
      id.report(RDMA_CM_EVENT_ROUTE_ERROR, -EINVAL);
    } else {
      record_route(id);
      id.report(RDMA_CM_EVENT_ROUTE_RESOLVED);
    }
  });
  return 0;
}

}  // namespace

void Id::publish_addresses() {
  local.store(route.addr.src_storage, ps);
  remote.store(route.addr.dst_storage, ps);
  // A request is in the partition of its sender's interface, whatever address it dials.
  const Gid& interface = phase == Phase::request_received ? remote.gid : local.gid;
  const auto child = state().partitions_of_addresses.find(interface);
  const std::uint16_t key = child != state().partitions_of_addresses.end() ? child->second : 0xffff;
  route.addr.addr.ibaddr = {to_ibv_gid(local.gid), to_ibv_gid(remote.gid), htons(key)};
}

ibv_ah_attr Id::path_to(const Gid& destination) const {
  if (const Port* far = state().port_with(destination); far != nullptr && port->is_infiniband()) {
    return {.dlid = far->lid, .port_num = port_num};
  }
  constexpr std::uint8_t no_such_index = 255;
  return {.grh = {.dgid = to_ibv_gid(destination),
                  .sgid_index = port->index_of(local.gid).value_or(no_such_index),
                  .hop_limit = 64,
                  .traffic_class = type_of_service},
          .sl = service_level,
          .is_global = 1,
          .port_num = port_num};
}

int bind_id(Id& id, const sockaddr* address) {
  const int family = address->sa_family;
  if (family != AF_INET && family != AF_INET6 && family != AF_IB) return EAFNOSUPPORT;
  if (id.phase != Phase::idle) return EINVAL;
  if (!suits_port_space(id, address)) return EINVAL;
  id.local = Endpoint::from(address);
  Port* port = nullptr;
  if (!id.local.is_wildcard()) {
    port = state().port_with(id.local.gid);
    const bool own = port != nullptr && port->device->host == id.host;
    if (!own) return family == AF_IB ? ENODEV : EADDRNOTAVAIL;
    if (!port->device->present) return ENODEV;
    if (family == AF_IB &&
        !(port->device->spec.af_ib && has_partition(*port, id.local.partition))) {
      return ENODEV;
    }
  }
  if (id.local.port == 0) {
    id.local.port = ++id.host->last_ephemeral_port;
  } else if (const int code = clash_of(id, false)) {
    return code;
  }
  if (port != nullptr) id.attach(*port);
  id.phase = Phase::bound;
  id.holds_port_number = true;
  state().bindings.emplace(id.local.port, &id);
  id.publish_addresses();
  return 0;
}

int resolve_now(Id& id) {
  const std::optional<Gid> source = id.port != nullptr ? id.local.gid : source_for(id);
  const bool group = is_multicast(id.remote.gid);
  if (!source || !(group || in_same_subnet(*source, id.remote.gid))) return -ENETUNREACH;
  Port* own = state().port_with(*source);
  if (own == nullptr) return -EADDRNOTAVAIL;
  if (!own->device->present) return -ENODEV;
  const Port* far = state().port_with(id.remote.gid);
  const bool answers = far != nullptr && (state().quirks.remembers_neighbours ||
                                          (far->carries_traffic() && own->carries_traffic()));
  if (!answers && !group && id.remote.family != AF_IB) return -ETIMEDOUT;
  id.local.gid = *source;
  if (id.port == nullptr) {
    id.local.partition = id.remote.partition;
    id.port = own;
  }
  id.phase = Phase::address_resolved;
  id.publish_addresses();
  return 0;
}

Id* listener_for(const Id& client, const Port& port) {
  const Endpoint& dialled = client.remote;
  const auto [first, last] = state().bindings.equal_range(dialled.port);
  for (auto binding = first; binding != last; ++binding) {
    Id& id = *binding->second;
    if (!listens_at(id, client, port)) continue;
    if (dialled.family == AF_IB && !has_partition(port, dialled.partition)) continue;
    const bool suits =
        id.local.family == dialled.family ||
        (dialled.family == AF_INET && id.local.is_wildcard() && !own_family_only(id));
    if (suits && (id.local.is_wildcard() || id.local.gid == dialled.gid)) return &id;
  }
  return nullptr;
}

bool has_other_listener(const Id& client, const Port& port) {
  const auto [first, last] = state().bindings.equal_range(client.remote.port);
  return client.remote.family != AF_IB && std::any_of(first, last, [&](auto binding) {
           return listens_at(*binding.second, client, port);
         });
}

extern "C" {

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  const Call call("rdma_bind_addr");
  auto& binding = *static_cast<Id*>(id);
  if (const int code = binding.refusal(call)) return cm_result(code);
  return cm_result(bind_id(binding, addr));
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  const Call call("rdma_listen");
  auto& listener = *static_cast<Id*>(id);
  if (const int code = listener.refusal(call)) return cm_result(code);
  if (listener.phase != Phase::bound) return cm_result(EINVAL);
  if (const int code = clash_of(listener, true)) return cm_result(code);
  listener.reuses_address = false;
  listener.backlog = backlog > 0 ? std::min(backlog, largest_backlog) : largest_backlog;
  listener.phase = Phase::listening;
  return 0;
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  const Call call("rdma_resolve_addr");
  auto& resolving = *static_cast<Id*>(id);
  if (const int code = resolving.refusal(call)) return cm_result(code);
  if (const int code = start_resolving(resolving, src_addr, dst_addr)) return cm_result(code);
  const std::chrono::milliseconds timeout(timeout_ms);
  const bool overlooked = state().timing.overlooks_arp_replies;
  state().after(state().delay(state().timing.cm) + (overlooked ? timeout : 0ms),
                [&resolving, timeout] { finish_resolving(resolving, timeout); });
  return 0;
}

int rdma_resolve_route(rdma_cm_id* id, int) {
  auto& resolving = *static_cast<Id*>(id);
  if (const int code = start_route_lookup(resolving)) return cm_result(code);
  const Duration blocked = [&] {
    const Lock lock;
    return resolving.host->route_lookup_time;
  }();
  if (blocked == 0s) return 0;
  state().on_block ? state().on_block(blocked) : std::this_thread::sleep_for(blocked);
  Call("rdma_resolve_route").accepts(resolving);
  return 0;
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, std::size_t optlen) {
  const Call call("rdma_set_option");
  auto& changing = *static_cast<Id*>(id);
  if (const int code = changing.refusal(call)) return cm_result(code);
  if (level != RDMA_OPTION_ID) return cm_result(ENOSYS);
  if (optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT) {
    if (optlen != sizeof(std::uint8_t)) return cm_result(EINVAL);
    const std::uint8_t value = *static_cast<std::uint8_t*>(optval);
    if (optname == RDMA_OPTION_ID_ACK_TIMEOUT) {
      changing.ack_timeout = value;
    } else if (changing.phase < Phase::resolving_route) {
      changing.type_of_service = value;
    }
    return 0;
  }
  if (optlen != sizeof(int) || changing.phase > Phase::bound) return cm_result(EINVAL);
  const bool enabled = *static_cast<int*>(optval) != 0;
  if (optname == RDMA_OPTION_ID_REUSEADDR) changing.reuses_address = enabled;
  if (optname == RDMA_OPTION_ID_AFONLY) changing.own_family_only = enabled;
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
