#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "config/config.hpp"

// The spelling of addresses. Each parser throws BadValue, and none looks up a name.
namespace ibrelay::config {

/// "HOST:PORT", "[IPV6]:PORT" or "[gid:GID/PKEY]:PORT". The port may be left out unless
/// `default_port` is zero. A multicast group needs none, and keeps none.
Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port);
/// A host with no port.
Endpoint parse_host(std::string_view text);
/// "192.0.2.0/24", or one address.
Subnet parse_subnet(std::string_view text);
std::string format_subnet(const Subnet& subnet);
bool is_within(const Address& address, const Subnet& subnet);

bool is_wildcard(const Endpoint& endpoint);
bool is_loopback(const Endpoint& endpoint);
bool is_multicast(const Endpoint& endpoint);
bool is_gid(const Endpoint& endpoint);
/// Two endpoints are compared by address where both have one, or else by name.
bool same_host(const Endpoint& one, const Endpoint& other);

}  // namespace ibrelay::config
