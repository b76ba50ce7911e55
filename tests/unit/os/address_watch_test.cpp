#include "base/os/address_watch.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>

#include "base/os/child.hpp"
#include "support/catch.hpp"

namespace ibrelay::os {
namespace {

using Packet = std::vector<std::uint8_t>;

Address host(std::string_view text) { return Address::from_numeric(text, 7471).value(); }

void append(Packet& packet, const auto& value) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(&value);
  packet.insert(packet.end(), bytes, bytes + sizeof(value));
}

Packet address_message(std::uint16_t type, unsigned interface,
                       std::initializer_list<std::pair<std::uint16_t, Address>> attributes) {
  Packet body;
  append(body, ifaddrmsg{.ifa_index = interface});
  for (const auto& [kind, address] : attributes) {
    const auto value = address.host_bytes();
    append(body, rtattr{static_cast<std::uint16_t>(sizeof(rtattr) + value.size()), kind});
    body.insert(body.end(), value.begin(), value.end());
  }
  Packet packet;
  append(packet, nlmsghdr{static_cast<std::uint32_t>(sizeof(nlmsghdr) + body.size()), type});
  packet.insert(packet.end(), body.begin(), body.end());
  return packet;
}

AddressWatch::Changes changes_in(const Packet& packet) {
  auto [kernel, own] = socket_pair(SOCK_SEQPACKET);
  REQUIRE(send(kernel.get(), packet.data(), packet.size(), 0) == std::ssize(packet));
  return AddressWatch(std::move(own)).read();
}

}  // namespace

TEST_CASE("a removed address is reported, and neither an added one nor a link's far end") {
  Packet packet = address_message(RTM_NEWADDR, 2, {{IFA_LOCAL, host("192.0.2.3")}});
  const Packet second = address_message(
      RTM_DELADDR, 2, {{IFA_ADDRESS, host("192.0.2.2")}, {IFA_LOCAL, host("192.0.2.1")}});
  packet.insert(packet.end(), second.begin(), second.end());
  const AddressWatch::Changes changes = changes_in(packet);
  CHECK(changes.include(host("192.0.2.1")));
  CHECK_FALSE(changes.include(host("192.0.2.2")));
  CHECK_FALSE(changes.include(host("192.0.2.3")));
}

TEST_CASE("a link-local address is removed only from the interface named, and a GID never") {
  const auto changes =
      changes_in(address_message(RTM_DELADDR, 2, {{IFA_ADDRESS, host("fe80::1")}}));
  CHECK(changes.include(host("fe80::1%2")));
  CHECK_FALSE(changes.include(host("fe80::1%3")));
  CHECK_FALSE(changes.include(host("gid:fe80::1")));
}

TEST_CASE("a message that is cut short reports nothing") {
  Packet packet = address_message(RTM_DELADDR, 2, {{IFA_LOCAL, host("192.0.2.1")}});
  for (packet.pop_back(); !packet.empty(); packet.pop_back()) {
    CHECK(changes_in(packet).removals.empty());
  }
}

TEST_CASE("after lost messages, any IP address may have been removed") {
  CHECK(AddressWatch::Changes{.incomplete = true}.include(host("2001:db8::1")));
}

}  // namespace ibrelay::os
