#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "config/problems.hpp"

// Parses and compares addresses. Each parser throws BadValue, and none looks up a name.
namespace ibrelay::config {

/// Parses "HOST:PORT", "[IPV6]:PORT" or "[gid:GID/PKEY]:PORT". The port may be left out unless
/// `default_port` is zero. A multicast group needs no port, and its port is always set to zero.
Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port);
/// Parses a host that has no port.
Endpoint parse_host(std::string_view text);
/// Parses a subnet such as "192.0.2.0/24", or a single address.
Subnet parse_subnet(std::string_view text);
std::string format_subnet(const Subnet& subnet);
bool is_within(const Address& address, const Subnet& subnet);

inline constexpr std::string_view nqn_form =
    "an NQN of up to 223 bytes with no space or comma, such as nqn.2014-08.org.example:disks";
/// Parses the name of an NVMe host or subsystem.
std::string parse_nqn(std::string_view text);

bool is_wildcard(const Endpoint& endpoint);
bool is_loopback(const Endpoint& endpoint);
bool is_multicast(const Endpoint& endpoint);
bool is_gid(const Endpoint& endpoint);
/// Two endpoints are compared by address where both have one, or else by name.
bool same_host(const Endpoint& one, const Endpoint& other);

/// AF_UNSPEC for a name that has not been looked up.
int family_of(const Endpoint& endpoint);
/// Fills in the address of an endpoint that is a name, and may block to do so. Of several answers,
/// it prefers the first in `family`.
void look_up_name(Endpoint& endpoint, int family, Problems& problems);

}  // namespace ibrelay::config
