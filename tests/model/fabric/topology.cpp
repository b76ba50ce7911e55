#include "fabric/topology.hpp"

#include <arpa/inet.h>
#include <infiniband/ib.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace ibrelay::model {
namespace {

constexpr Gid ipv4_any{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr Gid ipv6_loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
constexpr std::size_t ipv4_offset = 12;

}  // namespace

Gid parse_gid(std::string_view address) {
  const std::string text(address);
  Gid gid = ipv4_any;
  if (inet_pton(AF_INET, text.c_str(), &gid[ipv4_offset]) == 1) return gid;
  if (inet_pton(AF_INET6, text.c_str(), gid.data()) == 1) return gid;
  throw std::invalid_argument("not an address: " + text);
}

Gid to_gid(const ibv_gid& gid) { return std::to_array(gid.raw); }

ibv_gid to_ibv_gid(const Gid& gid) {
  ibv_gid result{};
  std::ranges::copy(gid, result.raw);
  return result;
}

bool is_ipv4(const Gid& gid) { return std::memcmp(gid.data(), ipv4_any.data(), ipv4_offset) == 0; }

bool is_multicast(const Gid& gid) {
  return is_ipv4(gid) ? gid[ipv4_offset] >> 4 == 0xe : gid[0] == 0xff;
}

bool in_same_subnet(const Gid& one, const Gid& other) {
  return std::memcmp(one.data(), other.data(), is_ipv4(one) ? ipv4_offset + 2 : 8) == 0;
}

Endpoint Endpoint::from(const sockaddr* address) {
  Endpoint endpoint{.family = address->sa_family};
  if (endpoint.family == AF_INET) {
    const auto* ipv4 = reinterpret_cast<const sockaddr_in*>(address);
    endpoint.gid = ipv4_any;
    std::memcpy(&endpoint.gid[ipv4_offset], &ipv4->sin_addr, sizeof(ipv4->sin_addr));
    endpoint.port = ntohs(ipv4->sin_port);
  } else if (endpoint.family == AF_INET6) {
    const auto* ipv6 = reinterpret_cast<const sockaddr_in6*>(address);
    endpoint.gid = std::to_array(ipv6->sin6_addr.s6_addr);
    endpoint.port = ntohs(ipv6->sin6_port);
  } else if (endpoint.family == AF_IB) {
    const auto* native = reinterpret_cast<const sockaddr_ib*>(address);
    endpoint.gid = std::to_array(native->sib_addr.sib_raw);
    endpoint.port = static_cast<std::uint16_t>(be64toh(native->sib_sid & native->sib_sid_mask));
    endpoint.partition = ntohs(native->sib_pkey);
  }
  return endpoint;
}

void Endpoint::store(sockaddr_storage& address, int port_space) const {
  address = {.ss_family = static_cast<sa_family_t>(family)};
  if (family == AF_INET) {
    auto& ipv4 = reinterpret_cast<sockaddr_in&>(address);
    std::memcpy(&ipv4.sin_addr, &gid[ipv4_offset], sizeof(ipv4.sin_addr));
    ipv4.sin_port = htons(port);
  } else if (family == AF_INET6) {
    auto& ipv6 = reinterpret_cast<sockaddr_in6&>(address);
    std::ranges::copy(gid, ipv6.sin6_addr.s6_addr);
    ipv6.sin6_port = htons(port);
  } else if (family == AF_IB) {
    auto& native = reinterpret_cast<sockaddr_ib&>(address);
    std::ranges::copy(gid, native.sib_addr.sib_raw);
    native.sib_pkey = htons(partition);
    native.sib_sid = htobe64(static_cast<std::uint64_t>(port_space) << 16 | port);
    native.sib_sid_mask = ~__be64{0};
  }
}

// The kernel binds a loopback address as a wildcard.
bool Endpoint::is_wildcard() const {
  if (is_ipv4(gid)) return gid == ipv4_any || gid[ipv4_offset] == IN_LOOPBACKNET;
  return gid == Gid{} || gid == ipv6_loopback;
}

std::optional<std::uint8_t> Port::index_of(const Gid& gid) const {
  const auto entry = std::ranges::find(gids, std::optional(gid));
  if (entry == gids.end()) return std::nullopt;
  return static_cast<std::uint8_t>(entry - gids.begin());
}

bool Port::carries_traffic() const { return active && !cut && device->present; }

}  // namespace ibrelay::model
