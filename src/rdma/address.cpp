#include "ibrelay/address.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cerrno>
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
  }
}

std::optional<Address> Address::from_numeric(std::string_view host, std::uint16_t port) {
  std::vector<Address> answers;
  if (look_up(host, port, AI_NUMERICHOST, answers) != 0) return std::nullopt;
  return answers.front();
}

std::vector<Address> Address::resolve(std::string_view host, std::uint16_t port) {
  std::vector<Address> answers;
  if (const int status = look_up(host, port, 0, answers); status != 0) {
    throw Error("getaddrinfo", ENXIO,
                std::string(host) + ": " + gai_strerror(status) + "; check the name");
  }
  return answers;
}

std::uint16_t Address::port() const noexcept {
  return ntohs(family() == AF_INET ? as_ipv4(*this).sin_port : as_ipv6(*this).sin6_port);
}

Address Address::with_port(std::uint16_t port) const noexcept {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address result = *this;
  reinterpret_cast<sockaddr_in*>(result.get())->sin_port = htons(port);
  return result;
}

std::span<const std::uint8_t> Address::host_bytes() const noexcept {
  switch (family()) {
    case AF_INET: return {reinterpret_cast<const std::uint8_t*>(&as_ipv4(*this).sin_addr), 4};
    case AF_INET6: return as_ipv6(*this).sin6_addr.s6_addr;
    default: return {};
  }
}

bool Address::is_wildcard() const noexcept {
  return std::ranges::all_of(host_bytes(), [](std::uint8_t byte) { return byte == 0; });
}

std::string Address::host() const {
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
