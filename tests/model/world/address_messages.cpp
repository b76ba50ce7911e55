#include "world/address_messages.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>

#include <memory>

#include "base/os/child.hpp"

namespace ibrelay::model {

os::AddressWatch watch_addresses_of(Host& host) {
  auto [sending, receiving] = os::socket_pair(SOCK_SEQPACKET);
  host.on_address_removed =
      [socket = std::make_shared<os::Descriptor>(std::move(sending))](const Gid& address) {
        struct {
          nlmsghdr header;
          ifaddrmsg subject;
          rtattr attribute;
          Gid value;
        } message{};
        const std::size_t unused = is_ipv4(address) ? 12 : 0;
        std::ranges::copy(std::span(address).subspan(unused), message.value.begin());
        message.header = {static_cast<std::uint32_t>(sizeof(message) - unused), RTM_DELADDR};
        message.subject.ifa_family = is_ipv4(address) ? AF_INET : AF_INET6;
        message.attribute = {static_cast<std::uint16_t>(sizeof(rtattr) + sizeof(Gid) - unused),
                             IFA_ADDRESS};
        send(socket->get(), &message, message.header.nlmsg_len, MSG_DONTWAIT | MSG_NOSIGNAL);
      };
  return os::AddressWatch(std::move(receiving));
}

}  // namespace ibrelay::model
