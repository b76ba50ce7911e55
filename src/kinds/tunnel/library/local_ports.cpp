#include "kinds/tunnel/library/local_ports.hpp"

#include <fmt/core.h>

namespace ibrelay::host {
namespace {

bool is_link_local(const wire::Ip& address) {
  return wire::Subnet{{0xfe, 0x80}, 10}.contains(address);
}

/// Records a RoCE port's GIDs, and points its path at the one for its address. RoCE v2 is
/// preferred, as rdma_cm prefers it.
void read_gid_table(ibv_context* context, LocalPort& port) {
  // The kernel takes a buffer of less than 64 KiB.
  constexpr std::size_t max_entries = UINT16_MAX / sizeof(ibv_gid_entry);
  constexpr std::uint8_t hop_limit = 64;
  std::vector<ibv_gid_entry> table(max_entries);
  const ssize_t count = ibv_query_gid_table(context, table.data(), table.size(), 0);
  if (count < 0) throw Error("ibv_query_gid_table", static_cast<int>(-count));
  ibv_ah_attr& path = port.path.address;
  for (const ibv_gid_entry& entry : std::span(table).first(static_cast<std::size_t>(count))) {
    if (entry.port_num != path.port_num) continue;
    const wire::Ip gid = std::to_array(entry.gid.raw);
    port.gids.insert(gid);
    if (gid != wire::ip_of(port.ip_address)) continue;
    if (path.is_global != 0 && entry.gid_type != IBV_GID_TYPE_ROCE_V2) continue;
    port.gid = entry.gid;
    path.is_global = 1;
    path.grh = {.dgid = entry.gid,
                .sgid_index = static_cast<std::uint8_t>(entry.gid_index),
                .hop_limit = hop_limit};
  }
}

}  // namespace

LocalPort LocalPort::of(const CmId& id) {
  ibv_context* const context = id->verbs;
  if (context == nullptr) throw Error("rdma_bind_addr", ENODEV);
  ibv_device_attr device{};
  if (const int code = ibv_query_device(context, &device)) throw Error("ibv_query_device", code);
  ibv_port_attr attributes{};
  if (const int code = ibv_query_port(context, id->port_num, &attributes)) {
    throw Error("ibv_query_port", code);
  }
  LocalPort port{.ip_address = id.local_address().with_port(0),
                 .device = context->device->name,
                 .node_guid = device.node_guid,
                 .device_index = ibv_get_device_index(context->device),
                 .is_infiniband = attributes.link_layer == IBV_LINK_LAYER_INFINIBAND};
  port.path.address.port_num = id->port_num;
  port.path.partition_index = id.transition_to(IBV_QPS_INIT).attributes.pkey_index;
  if (!port.is_infiniband) {
    read_gid_table(context, port);
  } else if (ibv_query_gid(context, id->port_num, 0, &port.gid) == 0) {
    port.path.address.dlid = attributes.lid;
  } else {
    throw Error("ibv_query_gid", errno);
  }
  return port;
}

void LocalPorts::scan(const std::vector<os::InterfaceAddress>& addresses) {
  std::vector<Entry> entries;
  for (const auto& [address, prefix_length] : addresses) {
    const wire::Subnet subnet = wire::Subnet::of(address, prefix_length);
    if (const LocalPort* known = find(address)) {
      entries.push_back({*known, subnet});
      continue;
    }
    try {
      const EventChannel channel;
      const CmId id(channel, RDMA_PS_TCP);
      id.bind(address);
      entries.push_back({LocalPort::of(id), subnet});
    } catch (const Error& error) {
      // These two mean that the address is not an RDMA port's.
      if (error.code() != ENODEV && error.code() != EADDRNOTAVAIL) failure_ = error.what();
    }
  }
  entries_ = std::move(entries);
}

const LocalPort* LocalPorts::find(const Address& address) const {
  const auto found = std::ranges::find(entries_, address.with_port(0),
                                       [](const Entry& entry) { return entry.port.ip_address; });
  return found != entries_.end() ? &found->port : nullptr;
}

std::set<wire::Ip> LocalPorts::names_of(const LocalPort& port) const {
  std::set<wire::Ip> names;
  std::ranges::copy_if(port.gids, std::inserter(names, names.end()), is_link_local);
  for (const Entry& entry : entries_) {
    if (entry.port.is_same_port(port)) names.insert(entry.subnet.address);
  }
  return names;
}

bool LocalPorts::is_neighbour(const wire::Ip& address) const {
  return !is_link_local(address) && std::ranges::any_of(entries_, [&](const Entry& entry) {
    return entry.subnet.contains(address);
  });
}

std::string LocalPorts::describe() const {
  std::string text;
  for (const auto& [port, subnet] : entries_) {
    if (is_link_local(subnet.address)) continue;
    text += fmt::format("{}{} has {}", text.empty() ? "" : ", ", port.name(), subnet.to_string());
  }
  if (text.empty()) text = "no RDMA port has an IP address";
  return failure_.empty() ? text : text + " (" + failure_ + ')';
}

}  // namespace ibrelay::host
