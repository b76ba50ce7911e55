#include "base/os/address_watch.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "ibrelay/error.hpp"

namespace ibrelay::os {
namespace {

using NetlinkBytes = std::span<const std::uint8_t>;

/// Calls `visit` with the header and the body of each message, or each attribute, in `bytes`.
template <typename Header, typename Length>
void for_each_record(NetlinkBytes bytes, Length Header::*length_field, auto visit) {
  while (bytes.size() >= sizeof(Header)) {
    Header header{};
    std::memcpy(&header, bytes.data(), sizeof(header));
    const std::size_t length = header.*length_field;
    if (length < sizeof(header) || length > bytes.size()) return;
    visit(header, bytes.subspan(sizeof(header), length - sizeof(header)));
    bytes = bytes.subspan(std::min<std::size_t>(NLMSG_ALIGN(length), bytes.size()));
  }
}

AddressWatch::Removal parse_removal(NetlinkBytes body) {
  ifaddrmsg subject{};
  std::memcpy(&subject, body.data(), sizeof(subject));
  AddressWatch::Removal removal{.interface = subject.ifa_index};
  for_each_record(body.subspan(sizeof(subject)), &rtattr::rta_len,
                  [&](const rtattr& attribute, NetlinkBytes value) {
                    // Where both are given, IFA_ADDRESS is the far end of a point-to-point link.
                    if (attribute.rta_type == IFA_LOCAL ||
                        (attribute.rta_type == IFA_ADDRESS && removal.host.empty())) {
                      removal.host.assign(value.begin(), value.end());
                    }
                  });
  return removal;
}

Descriptor subscribe_to_addresses() {
  const int descriptor = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (descriptor < 0) {
    throw Error("netlink socket", errno,
                "allow AF_NETLINK (RestrictAddressFamilies= under systemd), and check ulimit -n");
  }
  Descriptor owned(descriptor, "socket");
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (bind(descriptor, reinterpret_cast<const sockaddr*>(&groups), sizeof(groups)) != 0) {
    throw Error("netlink bind", errno, "let this process hear of changes to addresses");
  }
  return owned;
}

}  // namespace

bool AddressWatch::Changes::include(const Address& address) const {
  if (address.family() != AF_INET && address.family() != AF_INET6) return false;
  // Only a link-local address names its interface.
  const unsigned scope = address.family() == AF_INET6
                             ? reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_scope_id
                             : 0;
  return incomplete || std::ranges::any_of(removals, [&](const Removal& removal) {
           return std::ranges::equal(removal.host, address.host_bytes()) &&
                  (scope == 0 || scope == removal.interface);
         });
}

AddressWatch::AddressWatch() : socket_(subscribe_to_addresses()) {}

AddressWatch::Changes AddressWatch::read() const {
  constexpr int max_packets = 64;
  Changes changes;
  std::array<std::uint8_t, 8192> packet;
  for (int count = 0; count < max_packets; ++count) {
    const ssize_t size = recv(fd(), packet.data(), packet.size(), MSG_DONTWAIT);
    if (size <= 0) {
      changes.incomplete = size < 0 && errno == ENOBUFS;
      changes.any |= changes.incomplete;
      break;
    }
    changes.any = true;
    for_each_record(NetlinkBytes(packet).first(static_cast<std::size_t>(size)),
                    &nlmsghdr::nlmsg_len, [&](const nlmsghdr& message, NetlinkBytes body) {
                      if (message.nlmsg_type == RTM_DELADDR && body.size() >= sizeof(ifaddrmsg)) {
                        changes.removals.push_back(parse_removal(body));
                      }
                    });
  }
  return changes;
}

}  // namespace ibrelay::os
