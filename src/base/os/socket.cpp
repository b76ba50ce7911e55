#include "base/os/socket.hpp"

#include <sys/ioctl.h>

#include <array>
#include <cstring>

namespace ibrelay::os {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<std::byte, CMSG_SPACE(sizeof(int))> bytes{};
};

std::string_view hint_for_bind(int code) {
  switch (code) {
    case EADDRINUSE: return "stop the other listener (ss -lntup), or have it leave this address";
    case EADDRNOTAVAIL: return "give this address to an interface (ip address add)";
    case EACCES: return "use a port above 1023, or grant CAP_NET_BIND_SERVICE";
    default: return {};
  }
}

}  // namespace

Descriptor open_socket(int family, int type) {
  return {socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

void bind_socket(const Descriptor& socket, const Address& address) {
  if (bind(socket.get(), address.get(), length_of(address)) == 0) return;
  const int code = errno;
  throw Error("bind", code, hint_for_bind(code));
}

Descriptor listening_socket(const Address& address, int type) {
  Descriptor socket = open_socket(address.family(), type);
  const bool is_ipv6 = address.family() == AF_INET6;
  // Otherwise an IPv4 client would arrive with a mapped address, which no subnet of `allow`
  // matches.
  if (is_ipv6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (type == SOCK_STREAM) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  } else {
    // A reply must come from the address that its client dialled.
    set_option(socket, is_ipv6 ? IPPROTO_IPV6 : IPPROTO_IP, is_ipv6 ? IPV6_RECVPKTINFO : IP_PKTINFO,
               1);
  }
  bind_socket(socket, address);
  if (type == SOCK_STREAM && listen(socket.get(), SOMAXCONN) != 0) throw Error("listen", errno);
  return socket;
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

Address local_address(const Descriptor& socket) {
  Address address;
  socklen_t length = sizeof(sockaddr_storage);
  getsockname(socket.get(), address.get(), &length);
  return address;
}

Address source_towards(const Address& target, const Address& source) {
  const Descriptor socket = open_socket(target.family(), SOCK_DGRAM);
  if (source.family() != AF_UNSPEC) bind_socket(socket, source);
  if (connect(socket.get(), target.get(), length_of(target)) != 0) throw Error("connect", errno);
  return local_address(socket).with_port(0);
}

bool has_connected(const Descriptor& socket) {
  Address peer;
  socklen_t length = sizeof(sockaddr_storage);
  int unread = 0;
  return getpeername(socket.get(), peer.get(), &length) == 0 ||
         (ioctl(socket.get(), FIONREAD, &unread) == 0 && unread > 0);
}

int take_error(const Descriptor& socket) {
  int code = 0;
  socklen_t length = sizeof(code);
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &length);
  return code;
}

void reset_on_close(const Descriptor& socket, bool reset) {
  const linger setting{.l_onoff = reset ? 1 : 0, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &setting, sizeof(setting));
}

bool send_packet(int socket, std::span<const std::byte> packet, const Descriptor& attachment) {
  iovec bytes{const_cast<std::byte*>(packet.data()), packet.size()};
  msghdr message{.msg_iov = &bytes, .msg_iovlen = 1};
  ControlBuffer room;
  if (attachment) {
    message.msg_control = &room;
    message.msg_controllen = sizeof(room);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int number = attachment.get();
    std::memcpy(CMSG_DATA(header), &number, sizeof(number));
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t receive_packet(int socket, std::span<std::byte> packet, Descriptor& attachment) {
  attachment = {};
  iovec bytes{packet.data(), packet.size()};
  ControlBuffer room;
  msghdr message{
      .msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = sizeof(room)};
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
  const cmsghdr* header = size >= 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof(number));
    attachment = Descriptor(number, "recvmsg");
  }
  return size;
}

}  // namespace ibrelay::os
