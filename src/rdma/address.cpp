#include "ibrelay/address.hpp"

#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "ibrelay/error.hpp"

namespace ibrelay {
namespace {

const sockaddr_in& as_ipv4(const Address& address) {
  return *reinterpret_cast<const sockaddr_in*>(address.get());
}

const sockaddr_in6& as_ipv6(const Address& address) {
  return *reinterpret_cast<const sockaddr_in6*>(address.get());
}

constexpr std::string_view gid_prefix = "gid:";
constexpr std::uint16_t default_partition = 0xffff;

const sockaddr_ib& as_native(const Address& address) {
  return *reinterpret_cast<const sockaddr_ib*>(address.get());
}

sockaddr_ib& as_native(Address& address) { return *reinterpret_cast<sockaddr_ib*>(address.get()); }

__be64 service_id(std::uint64_t port_space, std::uint16_t port) {
  return htobe64(port_space << 16 | port);
}

std::optional<Address> parse_native(std::string_view text, std::uint16_t port) {
  std::uint16_t partition = default_partition;
  if (const std::size_t slash = text.find('/'); slash != std::string_view::npos) {
    // The P_Key is always hexadecimal, as the fabric's own tools print it.
    std::string_view key = text.substr(slash + 1);
    if (key.starts_with("0x") || key.starts_with("0X")) key.remove_prefix(2);
    const auto [end, error] = std::from_chars(key.begin(), key.end(), partition, 16);
    if (error != std::errc() || end != key.end() || (partition & 0x7fff) == 0) return std::nullopt;
    text = text.substr(0, slash);
  }
  sockaddr_ib native{.sib_family = AF_IB, .sib_pkey = htons(partition)};
  if (inet_pton(AF_INET6, std::string(text).c_str(), &native.sib_addr) != 1) return std::nullopt;
  return Address(reinterpret_cast<const sockaddr*>(&native)).with_port(port);
}

std::string native_host(const Address& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, &as_native(address).sib_addr, text.data(), text.size());
  std::string host = std::string(gid_prefix) + text.data();
  if (address.partition_key() == default_partition) return host;
  return host.append("/0x").append(
      text.data(), std::to_chars(text.begin(), text.end(), address.partition_key(), 16).ptr);
}

int look_up(std::string_view host, std::uint16_t port, int flags, std::vector<Address>& answers) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int status = getaddrinfo(std::string(host).c_str(), nullptr, &hints, &list);
  if (status != 0) return status;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    answers.push_back(Address(entry->ai_addr).with_port(port));
  }
  freeaddrinfo(list);
  return 0;
}

}  // namespace

Address::Address(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    std::memcpy(&storage_, address, offsetof(sockaddr_in, sin_zero));
  } else if (address->sa_family == AF_INET6) {
    std::memcpy(&storage_, address, sizeof(sockaddr_in6));
  } else if (address->sa_family == AF_IB) {
    const auto& native = *reinterpret_cast<const sockaddr_ib*>(address);
    const auto port = static_cast<std::uint16_t>(be64toh(native.sib_sid & native.sib_sid_mask));
    as_native(*this) = {.sib_family = AF_IB,
                        .sib_pkey = native.sib_pkey,
                        .sib_addr = native.sib_addr,
                        .sib_sid = service_id(RDMA_PS_TCP, port),
                        .sib_sid_mask = ~__be64{0}};
  }
}

std::optional<Address> Address::from_numeric(std::string_view host, std::uint16_t port) {
  if (host.starts_with(gid_prefix)) return parse_native(host.substr(gid_prefix.size()), port);
  std::vector<Address> answers;
  if (look_up(host, port, AI_NUMERICHOST, answers) != 0) return std::nullopt;
  return answers.front();
}

std::vector<Address> Address::resolve(std::string_view host, std::uint16_t port) {
  if (const std::optional<Address> numeric = from_numeric(host, port)) return {*numeric};
  std::vector<Address> answers;
  if (const int status = look_up(host, port, 0, answers); status != 0) {
    throw Error("getaddrinfo", ENXIO,
                std::string(host) + ": " + gai_strerror(status) + "; check the name");
  }
  return answers;
}

std::uint16_t Address::port() const noexcept {
  if (family() == AF_IB) return static_cast<std::uint16_t>(be64toh(as_native(*this).sib_sid));
  return ntohs(family() == AF_INET ? as_ipv4(*this).sin_port : as_ipv6(*this).sin6_port);
}

Address Address::with_port(std::uint16_t port) const noexcept {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address result = *this;
  if (family() == AF_IB) {
    as_native(result).sib_sid = service_id(be64toh(as_native(*this).sib_sid) >> 16, port);
  } else {
    reinterpret_cast<sockaddr_in*>(result.get())->sin_port = htons(port);
  }
  return result;
}

std::uint16_t Address::partition_key() const noexcept {
  return family() == AF_IB ? ntohs(as_native(*this).sib_pkey) : default_partition;
}

Address Address::with_partition_of(const Address& other) const noexcept {
  Address result = *this;
  if (family() == AF_IB && other.partition_key() != default_partition) {
    as_native(result).sib_pkey = htons(other.partition_key());
  }
  return result;
}

Address Address::in_port_space(unsigned port_space) const noexcept {
  Address result = *this;
  if (family() == AF_IB) as_native(result).sib_sid = service_id(port_space, port());
  return result;
}

std::span<const std::uint8_t> Address::host_bytes() const noexcept {
  switch (family()) {
    case AF_INET: return {reinterpret_cast<const std::uint8_t*>(&as_ipv4(*this).sin_addr), 4};
    case AF_INET6: return as_ipv6(*this).sin6_addr.s6_addr;
    case AF_IB: return as_native(*this).sib_addr.sib_raw;
    default: return {};
  }
}

bool Address::is_multicast() const noexcept {
  if (family() == AF_UNSPEC) return false;
  return family() == AF_INET ? host_bytes()[0] >> 4 == 0xe : host_bytes()[0] == 0xff;
}

bool Address::is_wildcard() const noexcept {
  return std::ranges::all_of(host_bytes(), [](std::uint8_t byte) { return byte == 0; });
}

std::string Address::host() const {
  if (family() == AF_IB) return native_host(*this);
  std::array<char, NI_MAXHOST> text{};
  const int status =
      getnameinfo(get(), sizeof(storage_), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return status == 0 ? text.data() : "none";
}

std::string Address::to_string() const {
  if (family() == AF_UNSPEC) return "none";
  return (family() == AF_INET ? host() : '[' + host() + ']') + ':' + std::to_string(port());
}

std::strong_ordering Address::operator<=>(const Address& other) const noexcept {
  return std::memcmp(&storage_, &other.storage_, sizeof(storage_)) <=> 0;
}

}  // namespace ibrelay
