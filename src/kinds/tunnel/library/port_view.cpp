#include "kinds/tunnel/library/port_view.hpp"

#include <endian.h>
#include <stdexcept>

namespace ibrelay::host {
namespace {

constexpr std::uint64_t default_prefix = 0xfe80ULL << 48;
/// This bit marks a real P_Key index that is passed through the program. rdma_cm may choose any
/// partition for a peer on the same fabric, although the virtual subnet lists only one.
constexpr std::uint16_t unlisted_partition = 0x8000;

}  // namespace

void PortView::rewrite_port_attributes(ibv_port_attr& attributes) const {
  attributes.active_mtu = std::min(attributes.active_mtu, static_cast<ibv_mtu>(tunnel.far_mtu));
  if (!is_virtual()) return;
  attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
  attributes.lid = virtual_lid();
  attributes.lmc = 0;
  attributes.gid_tbl_len = 1;
  attributes.pkey_tbl_len = 1;
  if (is_infiniband) return;
  attributes.port_cap_flags &= ~unsigned{IBV_PORT_IP_BASED_GIDS};
  attributes.flags = 0;
}

__be64 PortView::virtual_prefix() const { return htobe64(default_prefix + rail); }

std::string PortView::describe_far(const wire::PortName& port) const {
  if (!is_virtual()) return wire::address_of(port, 0).host();
  const std::uint16_t lid = wire::real_lid(wire::lid_in(port));
  return tunnel.far_is_infiniband != 0
             ? "LID " + std::to_string(lid) + " of the other fabric"
             : wire::address_of(wire::address_for(lid, tunnel.far_relay), 0).host();
}

void PortView::point_at_far(const wire::PortName& port, ibv_ah_attr& address) const {
  std::ranges::copy(port, address.grh.dgid.raw);
  if (!is_virtual()) return;
  address.dlid = wire::lid_in(port);
  address.grh.dgid.global.subnet_prefix = virtual_prefix();
  address.grh.sgid_index = 0;
}

std::uint16_t PortView::lid_of_neighbour(std::uint16_t lid, const wire::Ip& source) const {
  return wire::virtual_lid(tunnel.fabric, is_infiniband ? lid : wire::lid_for(source));
}

void PortView::make_real(ibv_ah_attr& address) const {
  if (!is_virtual() || wire::fabric_of(address.dlid) != tunnel.fabric) return;
  const std::uint16_t lid = wire::real_lid(address.dlid);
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
      is_infiniband ? address.dlid != 0 && address.dlid < wire::lids_per_fabric
                    : wire::share_prefix(peer, std::to_array(gid.raw), wire::lid_prefix_bits);
  if (!is_virtual() || !has_lid) return;
  address.dlid = lid_of_neighbour(address.dlid, peer);
  address.grh.dgid.global.subnet_prefix = virtual_prefix();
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

bool PortViews::Entry::leads_to(const wire::Ip& address) const {
  return std::ranges::any_of(far_subnets, [&](const auto& each) { return each.contains(address); });
}

const PortView& PortViews::add(const PortView& view, const std::vector<wire::Subnet>& far_subnets) {
  const std::scoped_lock lock(mutex_);
  auto entry =
      std::ranges::find_if(entries_, [&](auto& each) { return each.view.is_same_port(view); });
  if (entry == entries_.end()) entry = entries_.insert(entry, {view});
  const PortView& shown = entry->view;
  if (shown.is_virtual() != view.is_virtual() ||
      (shown.is_virtual() && shown.virtual_lid() != view.virtual_lid())) {
    throw std::runtime_error(
        "it gives " + view.name() +
        " another LID than the program was shown; start the program again, with a hosts.yaml that "
        "is up to date");
  }
  for (const wire::Subnet& subnet : far_subnets) {
    if (std::ranges::count(entry->far_subnets, subnet) == 0) entry->far_subnets.push_back(subnet);
  }
  return shown;
}

const PortView* PortViews::find_if(auto matches) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, matches, &Entry::view);
  return found != entries_.end() ? &found->view : nullptr;
}

const PortView* PortViews::find(const LocalPort& port) const {
  return find_if([&](const PortView& view) { return view.is_same_port(port); });
}

const PortView* PortViews::find(const ibv_context* context, unsigned port) const {
  return find_if([&](const PortView& view) {
    return view.path.address.port_num == port && view.device == context->device->name;
  });
}

const PortView* PortViews::find(__be64 node_guid, int device_index, unsigned port) const {
  return find_if([&](const PortView& view) {
    // Virtual functions can share a GUID.
    return view.path.address.port_num == port && view.node_guid == node_guid &&
           (device_index < 0 || view.device_index < 0 || view.device_index == device_index);
  });
}

bool PortViews::has_virtual_subnet() const { return find_if(&PortView::is_virtual) != nullptr; }

void PortViews::rewrite_port_attributes(const ibv_context* context, unsigned port,
                                        ibv_port_attr& attributes) const {
  if (const PortView* view = find(context, port)) return view->rewrite_port_attributes(attributes);
  const bool is_forbidden =
      attributes.link_layer != IBV_LINK_LAYER_ETHERNET && has_virtual_subnet();
  if (shows_all_ports_ && !is_forbidden) return;
  attributes.state = IBV_PORT_DOWN;
  if (is_forbidden) attributes.lid = 0;
}

bool PortViews::forbids(ibv_context* context, std::uint8_t port) const {
  ibv_port_attr attributes{};
  return find(context, port) == nullptr && has_virtual_subnet() &&
         ibv_query_port(context, port, &attributes) == 0 &&
         attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
}

bool PortViews::is_far(const wire::Ip& address, const PortView* from) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    if (!entry.leads_to(address)) return false;
    if (from != nullptr) return &entry.view == from;
    return std::ranges::none_of(entries_, [&](const Entry& other) {
      return entry.leads_to(wire::ip_of(other.view.ip_address));
    });
  });
}

}  // namespace ibrelay::host
