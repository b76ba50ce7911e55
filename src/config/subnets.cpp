#include "config/subnets.hpp"

#include <algorithm>

#include "base/os/interfaces.hpp"
#include "config/addresses.hpp"

namespace ibrelay::config {
namespace {

Address with_bit(Address address, unsigned bit, bool value) {
  // The cast is safe, because `address` is a copy that is not const.
  auto& byte = const_cast<std::uint8_t&>(address.host_bytes()[bit / 8]);
  const unsigned mask = 0x80U >> (bit % 8);
  byte = static_cast<std::uint8_t>(value ? byte | mask : byte & ~mask);
  return address;
}

}  // namespace

std::vector<Subnet> read_subnets(const Node& node, std::size_t most, Problems& problems) {
  std::vector<Subnet> subnets;
  for (const Node& item : items_of(node, most)) {
    problems.attempt(item.origin, [&] {
      subnets.push_back(parse_subnet(text_of(item, "a subnet such as 192.0.2.0/24")));
    });
  }
  return subnets;
}

Node show_subnets(const std::vector<Subnet>& subnets) {
  return show_list(subnets, [](const Subnet& each) { return Node::scalar(format_subnet(each)); });
}

bool contains(const Subnet& outer, const Subnet& inner) {
  return inner.prefix_length >= outer.prefix_length && is_within(inner.address, outer);
}

bool covers(std::span<const Subnet> parts, const Subnet& subnet) {
  std::vector<Subnet> inside;
  for (const Subnet& part : parts) {
    if (contains(part, subnet)) return true;
    if (contains(subnet, part)) inside.push_back(part);
  }
  const unsigned bit = subnet.prefix_length;
  return !inside.empty() && covers(inside, {subnet.address, bit + 1}) &&
         covers(inside, {with_bit(subnet.address, bit, true), bit + 1});
}

Subnet subnet_around(const Address& address, unsigned prefix_length) {
  Subnet subnet{address.with_port(0), prefix_length};
  for (unsigned bit = prefix_length; bit < 8 * address.host_bytes().size(); ++bit) {
    subnet.address = with_bit(subnet.address, bit, false);
  }
  return subnet;
}

std::vector<Subnet> interface_subnets() {
  std::vector<Subnet> subnets;
  for (const auto& [address, prefix_length] : os::interface_addresses()) {
    subnets.push_back({address, prefix_length});
  }
  return subnets;
}

std::optional<Subnet> interface_towards(const Endpoint& host) {
  for (const Subnet& own : host.address ? interface_subnets() : std::vector<Subnet>()) {
    if (is_within(*host.address, own)) return own;
  }
  return std::nullopt;
}

}  // namespace ibrelay::config
