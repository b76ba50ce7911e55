#include "kinds/tunnel/library/port_view.hpp"

#include <endian.h>

namespace ibrelay::host {
namespace {

constexpr std::uint64_t default_prefix = 0xfe80ULL << 48;
/// This bit marks a real P_Key index that is passed through the program. rdma_cm may choose any
/// partition for a peer on the same fabric, although the virtual subnet lists only one.
constexpr std::uint16_t unlisted_partition = 0x8000;

}  // namespace

void PortView::rewrite_port_attributes(ibv_port_attr& attributes) const {
  attributes.active_mtu = std::min(attributes.active_mtu, static_cast<ibv_mtu>(link_info.far_mtu));
  if (!is_virtual()) return;
  attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
  attributes.lid = wire::lid_in(link_info.name);
  attributes.lmc = 0;
  attributes.gid_tbl_len = 1;
  attributes.pkey_tbl_len = 1;
  if (is_infiniband) return;
  attributes.port_cap_flags &= ~unsigned{IBV_PORT_IP_BASED_GIDS};
  attributes.flags = 0;
}

ibv_gid PortView::virtual_gid() const {
  return {.global = {htobe64(default_prefix), gid.global.interface_id}};
}

std::uint16_t PortView::lid_of_neighbour(std::uint16_t lid, const wire::Ip& source) const {
  return wire::virtual_lid(link_info.fabric, is_infiniband ? lid : wire::lid_for(source));
}

void PortView::make_real(ibv_ah_attr& address) const {
  if (!is_virtual() || wire::fabric_of(address.dlid) != link_info.fabric) return;
  const auto lid = static_cast<std::uint16_t>(address.dlid % wire::lids_per_fabric);
  if (is_infiniband) {
    address.dlid = lid;
    address.grh.dgid.global.subnet_prefix = gid.global.subnet_prefix;
    return;
  }
  address.dlid = 0;
  address.is_global = 1;
  address.grh.sgid_index = path.address.grh.sgid_index;
  address.grh.hop_limit = path.address.grh.hop_limit;
  std::ranges::copy(wire::address_for(lid, std::to_array(gid.raw)), address.grh.dgid.raw);
}

void PortView::make_virtual(ibv_ah_attr& address) const {
  const wire::Ip peer = std::to_array(address.grh.dgid.raw);
  const bool has_lid =
      is_infiniband ? wire::fabric_of(address.dlid) == 0
                    : wire::share_prefix(peer, std::to_array(gid.raw), wire::lid_prefix_bits);
  if (!is_virtual() || !has_lid) return;
  address.dlid = lid_of_neighbour(address.dlid, peer);
  address.grh.dgid.global.subnet_prefix = htobe64(default_prefix);
  address.grh.sgid_index = 0;
}

std::uint16_t PortView::real_partition_index(std::uint16_t shown) const {
  if (!is_virtual()) return shown;
  return shown == 0 ? path.partition_index : shown % unlisted_partition;
}

std::uint16_t PortView::shown_partition_index(std::uint16_t real) const {
  if (!is_virtual()) return real;
  return real == path.partition_index ? 0 : real | unlisted_partition;
}

const PortView& PortViews::add(ibv_context* context, const wire::Path& path,
                               const wire::LinkInfo& link_info,
                               const std::vector<wire::FarSubnet>& subnets) {
  const std::uint8_t port = path.address.port_num;
  ibv_device_attr device{};
  if (const int code = ibv_query_device(context, &device)) throw Error("ibv_query_device", code);
  PortView view{.device = context->device->name,
                .node_guid = device.node_guid,
                .device_index = ibv_get_device_index(context->device),
                .path = path,
                .link_info = link_info};
  ibv_port_attr attributes{};
  if (const int code = ibv_query_port(context, port, &attributes))
    throw Error("ibv_query_port", code);
  if (ibv_query_gid(context, port, path.address.grh.sgid_index, &view.gid) != 0) {
    throw Error("ibv_query_gid", errno);
  }
  view.is_infiniband = attributes.link_layer == IBV_LINK_LAYER_INFINIBAND;

  const PortView* known = find(context, port);
  if (known != nullptr &&
      (known->link_info.name != link_info.name || known->link_info.fabric != link_info.fabric)) {
    throw Error("link", EPROTO,
                "the relays disagree on this port's name; they must join the same "
                "two fabrics, and be reached from one address");
  }
  const std::scoped_lock lock(mutex_);
  for (const wire::FarSubnet& subnet : subnets) {
    subnets_[{subnet.address, subnet.prefix_bits}] = 1U - link_info.fabric;
  }
  return known != nullptr ? *known : views_.emplace_back(std::move(view));
}

const PortView* PortViews::find(const ibv_context* context, unsigned port) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(views_, [&](const PortView& view) {
    return view.path.address.port_num == port && view.device == context->device->name;
  });
  return found != views_.end() ? &*found : nullptr;
}

const PortView* PortViews::find(__be64 node_guid, int device_index, unsigned port) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(views_, [&](const PortView& view) {
    // Virtual functions can share a GUID.
    return view.path.address.port_num == port && view.node_guid == node_guid &&
           (device_index < 0 || view.device_index < 0 || view.device_index == device_index);
  });
  return found != views_.end() ? &*found : nullptr;
}

bool PortViews::has_virtual_subnet() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(views_, &PortView::is_virtual);
}

void PortViews::rewrite_port_attributes(const ibv_context* context, unsigned port,
                                        ibv_port_attr& attributes) const {
  if (const PortView* view = find(context, port)) return view->rewrite_port_attributes(attributes);
  if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET || !has_virtual_subnet()) return;
  attributes.state = IBV_PORT_DOWN;
  attributes.lid = 0;
}

bool PortViews::hides(ibv_context* context, std::uint8_t port) const {
  ibv_port_attr attributes{};
  return find(context, port) == nullptr && has_virtual_subnet() &&
         ibv_query_port(context, port, &attributes) == 0 &&
         attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
}

bool PortViews::is_far(const wire::Ip& address, const PortView* from) const {
  const std::scoped_lock lock(mutex_);
  const auto subnet = std::ranges::find_if(subnets_, [&](const auto& each) {
    return wire::share_prefix(address, each.first.first, each.first.second);
  });
  if (subnet == subnets_.end()) return false;
  const auto is_on_it = [&](const PortView& view) {
    return view.link_info.fabric == subnet->second;
  };
  return from != nullptr ? !is_on_it(*from) : std::ranges::none_of(views_, is_on_it);
}

std::optional<wire::PortName> PortViews::far_end_of(const ibv_ah_attr& address,
                                                    const PortView* view) const {
  if (view != nullptr && view->is_virtual()) {
    if (wire::fabric_of(address.dlid) != 1U - view->link_info.fabric) return std::nullopt;
    return wire::name_for(address.dlid);
  }
  const wire::Ip gid = std::to_array(address.grh.dgid.raw);
  return address.is_global != 0 && is_far(gid, view) ? std::optional(gid) : std::nullopt;
}

}  // namespace ibrelay::host
