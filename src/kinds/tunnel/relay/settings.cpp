#include "kinds/tunnel/relay/settings.hpp"

#include "control/routing/admission.hpp"

namespace ibrelay::kinds::tunnel {

using worker::Side;

Address address_on(Side side, const config::Route& route) {
  const config::Endpoint& own =
      side == Side::client ? route.listen : settings_of(route).second_listen;
  return own.address.value_or(Address());
}

Side side_of(const cm::ListenPoint& point, const config::Route& route) {
  return point.address == address_on(Side::client, route) ? Side::client : Side::server;
}

std::optional<Side> fabric_of(const config::Subnet& subnet, const config::Route& route) {
  const auto shares = [&](Side side, unsigned bits) {
    return wire::share_prefix(wire::ip_of(subnet.address), wire::ip_of(address_on(side, route)),
                              bits);
  };
  const unsigned prefix_bits = wire::Subnet::of(subnet.address, subnet.prefix_length).prefix_bits;
  for (unsigned bits = 1; bits <= prefix_bits; ++bits) {
    const bool as_client = shares(Side::client, bits);
    if (as_client != shares(Side::server, bits)) return as_client ? Side::client : Side::server;
  }
  return std::nullopt;
}

std::vector<wire::Subnet> subnets_on(Side side, const config::Route& route) {
  std::vector<wire::Subnet> subnets;
  for (const config::Subnet& subnet : route.allow) {
    if (fabric_of(subnet, route) != side) continue;
    subnets.push_back(wire::Subnet::of(subnet.address, subnet.prefix_length));
  }
  return subnets;
}

bool is_allowed_on(Side side, const Address& host, const config::Route& route) {
  const auto bits = static_cast<unsigned>(8 * host.host_bytes().size());
  return control::is_allowed(host, route) && fabric_of({host, bits}, route) == side;
}

}  // namespace ibrelay::kinds::tunnel
