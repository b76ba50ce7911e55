#include "kinds/tunnel/wire/names.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <cstring>

namespace ibrelay::wire {
namespace {

constexpr Ip mapped_ipv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr unsigned mapped_bits = 96;
constexpr unsigned host_mask = (1U << (128 - lid_prefix_bits)) - 1;

unsigned last_two_bytes(const Ip& bytes) { return bytes[14] * 256U + bytes[15]; }

Ip with_last_two_bytes(Ip bytes, unsigned value) {
  bytes[14] = static_cast<std::uint8_t>(value >> 8);
  bytes[15] = static_cast<std::uint8_t>(value);
  return bytes;
}

}  // namespace

Subnet Subnet::of(const Address& address, unsigned prefix_length) {
  return {ip_of(address), prefix_length + (address.family() == AF_INET ? mapped_bits : 0)};
}

bool Subnet::contains(const Ip& ip) const { return share_prefix(address, ip, prefix_bits); }

std::string Subnet::to_string() const {
  const Address host = address_of(address, 0);
  return host.host() + '/' +
         std::to_string(prefix_bits - (host.family() == AF_INET ? mapped_bits : 0));
}

Ip ip_of(const Address& address) {
  Ip ip = mapped_ipv4;
  std::ranges::copy_backward(address.host_bytes(), ip.end());
  return ip;
}

Address address_of(const Ip& ip, std::uint16_t port) {
  if (share_prefix(ip, mapped_ipv4, mapped_bits)) {
    sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&ipv4.sin_addr, &ip[mapped_bits / 8], sizeof(ipv4.sin_addr));
    return Address(reinterpret_cast<const sockaddr*>(&ipv4));
  }
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::ranges::copy(ip, ipv6.sin6_addr.s6_addr);
  return Address(reinterpret_cast<const sockaddr*>(&ipv6));
}

bool share_prefix(const Ip& one, const Ip& other, unsigned bits) {
  for (unsigned bit = 0; bit < std::min(bits, 128U); ++bit) {
    if (((one[bit / 8] ^ other[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::uint16_t lid_for(const Ip& address) {
  return static_cast<std::uint16_t>((last_two_bytes(address) & host_mask) + 1);
}

Ip address_for(std::uint16_t lid, const Ip& neighbour) {
  return with_last_two_bytes(neighbour,
                             (last_two_bytes(neighbour) & ~host_mask) | ((lid - 1U) & host_mask));
}

std::uint8_t fabric_number(const Address& own_end, const Address& other_end) {
  return ip_of(own_end) > ip_of(other_end);
}

PortName name_for(std::uint16_t lid) { return with_last_two_bytes({}, lid); }

std::uint16_t lid_in(const PortName& name) {
  return static_cast<std::uint16_t>(last_two_bytes(name));
}

}  // namespace ibrelay::wire
