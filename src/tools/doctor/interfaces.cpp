#include "tools/doctor/interfaces.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/route_kind.hpp"
#include "config/subnets.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {

Interfaces::Interfaces(const Machine& machine) : rdma_(rdma_interfaces(machine)) {
  for (const auto& [interface, subnets] : machine.addresses) {
    std::set<std::pair<Address, unsigned>> seen;
    for (const config::Subnet& own : subnets) {
      held_.insert(own.address);
      const bool is_single = own.prefix_length == 8 * own.address.host_bytes().size();
      if (is_single || is_link_local(own.address)) continue;
      const config::Subnet subnet = config::subnet_around(own.address, own.prefix_length);
      if (seen.emplace(subnet.address, subnet.prefix_length).second) {
        links_.push_back({interface, subnet});
      }
    }
  }
}

bool Interfaces::lacks(const Address& address) const {
  const bool is_ip = address.family() == AF_INET || address.family() == AF_INET6;
  return is_ip && !address.is_wildcard() && !held_.contains(address.with_port(0));
}

std::optional<Interfaces::Link> Interfaces::link_to(const Address& address,
                                                    const config::Route& route) const {
  std::optional<Link> best;
  for (const Link& link : links_) {
    if (!uses_sockets(route) && !rdma_.contains(link.interface)) continue;
    if (best && best->subnet.prefix_length >= link.subnet.prefix_length) continue;
    if (config::is_within(address, link.subnet)) best = link;
  }
  return best;
}

std::string Interfaces::likeliest(Facing side, const config::Route& route) const {
  const auto interface_to = [&](const config::Endpoint& endpoint) {
    return link_to(endpoint.address.value_or(Address()), route).value_or(Link()).interface;
  };
  std::string own = interface_to(route.listen);
  std::string other = route.backends.empty() ? "" : interface_to(route.backends.front().endpoint);
  std::vector<std::string> choices(rdma_.begin(), rdma_.end());
  if (side == Facing::servers) {
    std::swap(own, other);
    // Where nothing tells the ports apart, the two sides get different ones.
    std::ranges::reverse(choices);
  }
  if (!own.empty() || choices.empty()) return own;
  return std::ranges::min(choices, {}, [&](const std::string& interface) {
    return std::pair(interface == other, std::ranges::count(links_, interface, &Link::interface));
  });
}

std::string Interfaces::command_to_add(const Address& address, Facing side,
                                       const config::Route& route) const {
  if (const std::optional<Link> link = link_to(address, route)) {
    return fmt::format("sudo ip address add {}/{} dev {}", address.host(),
                       link->subnet.prefix_length, link->interface);
  }
  const std::string interface = likeliest(side, route);
  if (interface.empty()) return find_an_interface;
  return fmt::format(
      "sudo ip address add {}/{} dev {}  # no port is in its subnet, so check the address, the "
      "length and the interface",
      address.host(), address.family() == AF_INET ? 24 : 64, interface);
}

}  // namespace ibrelay::doctor
