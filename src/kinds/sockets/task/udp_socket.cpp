#include "kinds/sockets/task/udp_socket.hpp"

#include <cstring>

#include "base/os/socket.hpp"

namespace ibrelay::kinds::sockets {
namespace {

struct alignas(cmsghdr) PacketInfoBuffer {
  std::array<std::byte, CMSG_SPACE(sizeof(in6_pktinfo))> bytes{};
};

template <typename Info>
Info info_in(const cmsghdr& header) {
  Info info{};
  std::memcpy(&info, CMSG_DATA(&header), sizeof(info));
  return info;
}

template <typename Info>
void attach_info(msghdr& message, int level, int type, const Info& info) {
  message.msg_controllen = CMSG_SPACE(sizeof(info));
  auto* header = static_cast<cmsghdr*>(message.msg_control);
  *header = {.cmsg_len = CMSG_LEN(sizeof(info)), .cmsg_level = level, .cmsg_type = type};
  std::memcpy(CMSG_DATA(header), &info, sizeof(info));
}

Address destination_in(const cmsghdr& header) {
  if (header.cmsg_level == IPPROTO_IP) {
    const sockaddr_in ipv4{.sin_family = AF_INET,
                           .sin_addr = info_in<in_pktinfo>(header).ipi_spec_dst};
    return Address(reinterpret_cast<const sockaddr*>(&ipv4));
  }
  const sockaddr_in6 ipv6{.sin6_family = AF_INET6,
                          .sin6_addr = info_in<in6_pktinfo>(header).ipi6_addr};
  return Address(reinterpret_cast<const sockaddr*>(&ipv6));
}

}  // namespace

std::optional<ClientDatagram> receive_from_client(const os::Descriptor& listener,
                                                  std::uint16_t port, DatagramBuffer& buffer) {
  ClientDatagram datagram;
  iovec bytes{buffer.data(), buffer.size()};
  PacketInfoBuffer room;
  msghdr message{.msg_name = datagram.key.peer.get(),
                 .msg_namelen = sizeof(sockaddr_storage),
                 .msg_iov = &bytes,
                 .msg_iovlen = 1,
                 .msg_control = &room,
                 .msg_controllen = sizeof(room)};
  const ssize_t size = recvmsg(listener.get(), &message, 0);
  if (size < 0) return std::nullopt;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    datagram.key.local = destination_in(*header).with_port(port);
  }
  datagram.bytes = {buffer.data(), static_cast<std::size_t>(size)};
  return datagram;
}

int send_to_client(const os::Descriptor& listener, const FlowKey& key, std::string_view bytes) {
  Address peer = key.peer;
  iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
  PacketInfoBuffer room;
  msghdr message{.msg_name = peer.get(),
                 .msg_namelen = os::length_of(peer),
                 .msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = &room};
  if (peer.family() == AF_INET) {
    const in_addr source = reinterpret_cast<const sockaddr_in*>(key.local.get())->sin_addr;
    attach_info(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = source});
  } else {
    const in6_addr source = reinterpret_cast<const sockaddr_in6*>(key.local.get())->sin6_addr;
    attach_info(message, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{.ipi6_addr = source});
  }
  return sendmsg(listener.get(), &message, 0) < 0 ? errno : 0;
}

}  // namespace ibrelay::kinds::sockets
