#pragma once

#include <span>

#include "config/key.hpp"

// Lists of subnets, and how they relate.
namespace ibrelay::config {

std::vector<Subnet> read_subnets(const Node& node, std::size_t most, Problems& problems);
Node show_subnets(const std::vector<Subnet>& subnets);

bool contains(const Subnet& outer, const Subnet& inner);
inline bool overlap(const Subnet& one, const Subnet& other) {
  return contains(one, other) || contains(other, one);
}
/// Whether each address of `subnet` is in one of `parts`.
bool covers(std::span<const Subnet> parts, const Subnet& subnet);
/// Returns the subnet with this prefix length that contains the address.
Subnet subnet_around(const Address& address, unsigned prefix_length);

/// Each address of this machine's interfaces, with the prefix length that it was given.
std::vector<Subnet> interface_subnets();

/// Returns the first of interface_subnets() that contains `host`.
std::optional<Subnet> interface_towards(const Endpoint& host);

}  // namespace ibrelay::config
