#include "config/addresses.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <array>

#include "config/text.hpp"
#include "config/units.hpp"
#include "ibrelay/error.hpp"

namespace ibrelay::config {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view name_letters = "abcdefghijklmnopqrstuvwxyz0123456789.-_";
constexpr std::string_view gid_mark = "gid:";
constexpr std::size_t max_host_name = 253;

bool made_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

[[noreturn]] void reject_text(std::string_view text, std::string_view problem) {
  throw BadValue(fmt::format("{} {}", quote(text), problem));
}

bool is_gid_text(std::string_view host) { return lower_case(host).starts_with(gid_mark); }

struct HostAndPort {
  std::string_view host;
  std::optional<std::string_view> port;
};

HostAndPort split_port(std::string_view text) {
  if (text.starts_with('[')) {
    const std::size_t end = text.find(']');
    if (end + 1 == text.size()) return {text.substr(1, end - 1)};
    if (end == std::string_view::npos || text[end + 1] != ':') {
      reject_text(text, "is not an address such as [2001:db8::1]:7471");
    }
    return {text.substr(1, end - 1), text.substr(end + 2)};
  }
  if (std::ranges::count(text, ':') != 1) return {text};
  const std::size_t colon = text.find(':');
  return {text.substr(0, colon), text.substr(colon + 1)};
}

void check_ipv6(const std::string& host) {
  const std::size_t percent = host.find('%');
  in6_addr address{};
  if (inet_pton(AF_INET6, host.substr(0, percent).c_str(), &address) != 1) {
    reject_text(host, "is not an IPv6 address; with a port, write one as [2001:db8::1]:7471");
  }
  if (IN6_IS_ADDR_V4MAPPED(&address)) reject_text(host, "stands for an IPv4 address; write that");
  const bool scoped = percent != std::string::npos;
  if (IN6_IS_ADDR_LINKLOCAL(&address) && !scoped) {
    reject_text(host, fmt::format("is link-local, so it needs its interface: {}%ib0", host));
  }
  if (!scoped) return;
  if (!IN6_IS_ADDR_LINKLOCAL(&address)) {
    reject_text(host, "is not link-local, so it takes no interface; remove the % and what follows");
  }
  const std::string scope = lower_case(host.substr(percent + 1));
  if (!made_of(scope, name_letters) || scope.size() >= IF_NAMESIZE) {
    reject_text(host, "needs the name of an interface after the %");
  }
}

void check_ipv4_or_name(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return;
  // The resolver would take "10.1" for 10.0.0.1, and "010.0.0.1" for 8.0.0.1.
  if (made_of(host, "0123456789.") || Address::from_numeric(host, 0)) {
    reject_text(host, "is not an IPv4 address: four numbers up to 255, with no leading zeros");
  }
  if (!made_of(lower_case(host), name_letters) || host.size() > max_host_name) {
    reject_text(host, "is neither an IP address nor a host name");
  }
}

Endpoint make_gid_endpoint(const std::string& host, std::uint16_t port) {
  const auto address = Address::from_numeric(lower_case(host), port);
  if (!address) {
    reject_text(host,
                "is not a GID such as gid:fe80::2:c903:1:1, or with a partition key "
                "gid:fe80::2:c903:1:1/0x8001");
  }
  if (address->host_bytes()[0] == 0xff) reject_text(host, "is a multicast GID; give an IP group");
  return {.host = lower_case(host), .port = port, .address = address};
}

Endpoint make_endpoint(std::string_view written, std::uint16_t port) {
  const std::string host(written);
  if (!is_printable(host)) reject_text(host, "is neither an IP address nor a host name");
  if (is_gid_text(host)) return make_gid_endpoint(host, port);
  if (host.find(':') != std::string::npos) {
    check_ipv6(host);
  } else {
    check_ipv4_or_name(host);
  }
  // If the address names an interface that this machine lacks, it stays unresolved, as a name does.
  return {.host = host, .port = port, .address = Address::from_numeric(host, port)};
}

std::uint16_t parse_port(std::string_view text) {
  const auto port = made_of(text, decimal_digits) ? parse_number(text) : std::nullopt;
  if (!port || *port == 0 || *port > UINT16_MAX) reject_text(text, "is not a port from 1 to 65535");
  return static_cast<std::uint16_t>(*port);
}

/// Formats `address` with every bit after the prefix cleared.
std::string network_of(const Address& address, unsigned prefix_length) {
  std::array<std::uint8_t, sizeof(in6_addr)> bytes{};
  std::ranges::copy(address.host_bytes(), bytes.begin());
  for (unsigned bit = prefix_length; bit < bytes.size() * 8; ++bit) {
    bytes[bit / 8] &= static_cast<std::uint8_t>(~(0x80U >> (bit % 8)));
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address.family() == AF_INET ? AF_INET : AF_INET6, bytes.data(), text.data(),
            text.size());
  return std::string(address.family() == AF_IB ? gid_mark : "") + text.data();
}

}  // namespace

Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port) {
  if (made_of(text, decimal_digits)) {
    reject_text(text, "is only a port; write ADDRESS:PORT, such as 192.0.2.1:7471");
  }
  if (text.find_first_of(", ") != std::string_view::npos) {
    reject_text(text,
                "is not one address; write ADDRESS:PORT with no space, and several as a list");
  }
  if (text.find('/') != std::string_view::npos &&
      !is_gid_text(text.substr(text[0] == '[' ? 1 : 0))) {
    reject_text(text, "is not an address; write ADDRESS:PORT, with no scheme or prefix length");
  }
  auto [host, port] = split_port(text);
  if (host == "*" || (host.empty() && port)) host = "0.0.0.0";
  Endpoint endpoint = make_endpoint(host, port ? parse_port(*port) : default_port);
  if (is_multicast(endpoint)) return make_endpoint(host, 0);
  if (endpoint.port == 0) {
    endpoint.port = 7471;
    reject_text(text, "needs a port, as in " + endpoint.to_string());
  }
  if (!port && text.ends_with(fmt::format(":{}", default_port))) {
    reject_text(text, "may or may not end in a port; put the address in brackets");
  }
  return endpoint;
}

Endpoint parse_host(std::string_view text) {
  const auto [host, port] = split_port(text);
  if (port) reject_text(text, "has a port; give the address alone");
  return make_endpoint(host, 0);
}

Subnet parse_subnet(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string host = lower_case(text.substr(0, slash));
  const std::string digits = host.substr(is_gid_text(host) ? gid_mark.size() : 0);
  const int family = host.find(':') == std::string::npos ? AF_INET : AF_INET6;
  in6_addr bytes{};
  const bool valid = is_printable(host) && inet_pton(family, digits.c_str(), &bytes) == 1;
  const auto address = valid ? Address::from_numeric(host, 0) : std::nullopt;
  if (!address) reject_text(text, "is not a subnet such as 192.0.2.0/24 or 2001:db8::/32");
  if (address->family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&bytes)) {
    reject_text(text, "stands for an IPv4 subnet; write that");
  }

  const std::size_t bits = address->host_bytes().size() * 8;
  const auto length = slash == std::string_view::npos ? bits : parse_number(text.substr(slash + 1));
  if (!length || *length > bits) {
    reject_text(text, fmt::format("needs a prefix length from 0 to {} after the /", bits));
  }
  const Subnet subnet{*address, static_cast<unsigned>(*length)};
  const std::string network = network_of(*address, subnet.prefix_length);
  if (network != network_of(*address, static_cast<unsigned>(bits))) {
    reject_text(text, fmt::format("has bits set past its prefix; write {}/{} for the subnet, or {} "
                                  "for the one host",
                                  network, *length, host));
  }
  return subnet;
}

std::string format_subnet(const Subnet& subnet) {
  return fmt::format("{}/{}", subnet.address.host(), subnet.prefix_length);
}

bool is_within(const Address& address, const Subnet& subnet) {
  if (address.family() != subnet.address.family()) return false;
  const auto bytes = address.host_bytes();
  const auto prefix = subnet.address.host_bytes();
  const unsigned whole = subnet.prefix_length / 8;
  const unsigned rest = subnet.prefix_length % 8;
  return std::ranges::equal(bytes.first(whole), prefix.first(whole)) &&
         (rest == 0 || (bytes[whole] ^ prefix[whole]) >> (8 - rest) == 0);
}

std::string parse_nqn(std::string_view text) {
  constexpr std::size_t max_length = 223;
  // A comma or a space is a list that was typed without its brackets.
  if (text.size() > max_length || !is_printable(text) ||
      text.find_first_of(", ") != std::string_view::npos) {
    reject_text(text, fmt::format("is not {}", nqn_form));
  }
  return std::string(text);
}

bool is_wildcard(const Endpoint& endpoint) {
  return endpoint.address && endpoint.address->is_wildcard();
}

bool is_loopback(const Endpoint& endpoint) {
  if (!endpoint.address) return lower_case(endpoint.host) == "localhost";
  const Address& address = *endpoint.address;
  const auto bytes = address.host_bytes();
  return address.family() == AF_INET ? bytes[0] == IN_LOOPBACKNET
                                     : std::ranges::equal(bytes, in6addr_loopback.s6_addr);
}

bool is_multicast(const Endpoint& endpoint) {
  return endpoint.address && endpoint.address->is_multicast();
}

bool is_gid(const Endpoint& endpoint) { return is_gid_text(endpoint.host); }

bool same_host(const Endpoint& one, const Endpoint& other) {
  if (one.address && other.address) {
    if (one.address->family() != AF_IB || other.address->family() != AF_IB) {
      return one.address->with_port(0) == other.address->with_port(0);
    }
    // rdma_cm does not tell listeners apart by partition.
    return std::ranges::equal(one.address->host_bytes(), other.address->host_bytes());
  }
  return std::ranges::equal(one.host, other.host, [](unsigned char left, unsigned char right) {
    return std::tolower(left) == std::tolower(right);
  });
}

int family_of(const Endpoint& endpoint) { return endpoint.address.value_or(Address()).family(); }

void look_up_name(Endpoint& endpoint, int family, Problems& problems) {
  if (endpoint.address) return;
  try {
    const auto answers = Address::resolve(endpoint.host, endpoint.port);
    const auto match = std::ranges::find(answers, family, &Address::family);
    endpoint.address = match != answers.end() ? *match : answers.front();
  } catch (const Error&) {
    const bool scoped = endpoint.host.find('%') != std::string::npos;
    problems.add(
        endpoint.origin,
        endpoint.host + (scoped ? " names no interface of this machine; see ip link"
                                : " cannot be resolved; check the name, or give an address"));
  }
}

}  // namespace ibrelay::config
