#include "kinds/tunnel/library/targets.hpp"

namespace ibrelay::host {
namespace {

bool any_contains(const std::vector<wire::Subnet>& subnets, const wire::Ip& address) {
  return std::ranges::any_of(subnets, [&](const auto& each) { return each.contains(address); });
}

bool overlap(const Tunnel::Fabric& one, const Tunnel::Fabric& other) {
  const auto begins_in = [](const Tunnel::Fabric& inner, const Tunnel::Fabric& outer) {
    return std::ranges::any_of(inner.subnets, [&](const wire::Subnet& subnet) {
      return any_contains(outer.subnets, subnet.address);
    });
  };
  return begins_in(one, other) || begins_in(other, one);
}

bool share_rail(const Tunnel& one, const Tunnel& other) {
  return std::ranges::any_of(one.fabrics, [&](const Tunnel::Fabric& fabric) {
    return overlap(fabric, other.fabrics[0]) || overlap(fabric, other.fabrics[1]);
  });
}

std::vector<std::uint8_t> number_rails(const std::vector<Tunnel>& tunnels) {
  std::vector<std::uint8_t> rails;
  std::uint8_t count = 0;
  for (const Tunnel& tunnel : tunnels) {
    const auto first = static_cast<std::size_t>(
        std::ranges::find_if(tunnels,
                             [&](const Tunnel& each) { return share_rail(tunnel, each); }) -
        tunnels.begin());
    rails.push_back(first < rails.size() ? rails[first] : count++);
  }
  return rails;
}

/// Adds a copy of `target` for each port that has an address in the relay's subnet, or else in
/// `allowed`. Of a port's addresses, one that is both is preferred. Returns whether it added any.
bool add_for_each_port(Target target, const std::vector<wire::Subnet>& allowed,
                       const LocalPorts& ports, std::vector<Target>& targets) {
  const std::size_t before = targets.size();
  for (const int wanted : {3, 2, 1}) {
    for (const auto& [port, subnet] : ports.entries()) {
      const int fit = 2 * int{any_contains(allowed, subnet.address)} +
                      int{subnet.contains(wire::ip_of(target.relay))};
      const auto has_port = [&candidate = port](const Target& each) {
        return each.port && each.port->is_same_port(candidate);
      };
      if (fit != wanted || port.ip_address.family() != target.relay.family() ||
          std::ranges::any_of(std::span(targets).subspan(before), has_port)) {
        continue;
      }
      target.port = port;
      targets.push_back(target);
    }
  }
  return targets.size() != before;
}

}  // namespace

std::vector<Target> find_targets(const Settings& settings, const LocalPorts& ports) {
  std::vector<Target> targets;
  for (const Address& relay : settings.relays) {
    if (!add_for_each_port({relay}, {}, ports, targets)) targets.push_back({relay});
  }
  const std::vector<std::uint8_t> rails = number_rails(settings.tunnels);
  for (std::size_t index = 0; const Tunnel& tunnel : settings.tunnels) {
    for (const std::size_t near : {0U, 1U}) {
      const Tunnel::Fabric& fabric = tunnel.fabrics.at(near);
      add_for_each_port({.relay = fabric.relay,
                         .tunnel = tunnel.info_for(near),
                         .far_subnets = tunnel.fabrics.at(1 - near).subnets,
                         .rail = rails[index]},
                        fabric.subnets, ports, targets);
    }
    ++index;
  }
  return targets;
}

}  // namespace ibrelay::host
