#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstddef>
#include <span>

#include "base/os/descriptor.hpp"
#include "ibrelay/address.hpp"

// Non-blocking IP sockets, and the passing of descriptors over Unix sockets.
namespace ibrelay::os {

inline socklen_t length_of(const Address& address) {
  return address.family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

/// `type` is SOCK_STREAM or SOCK_DGRAM. Throws Error.
Descriptor open_socket(int family, int type);
/// Throws Error.
void bind_socket(const Descriptor& socket, const Address& address);
/// Opens a listening TCP socket, or a bound UDP socket, for clients. Throws Error.
Descriptor listening_socket(const Address& address, int type);
void set_option(const Descriptor& socket, int level, int name, int value);
[[nodiscard]] Address local_address(const Descriptor& socket);
/// Returns the source address, with no port, that the routing table gives for `target`. It sends
/// nothing. Throws Error if there is no route, or none from `source` when that is given.
[[nodiscard]] Address source_towards(const Address& target, const Address& source = {});
/// Whether a connect has succeeded, even if the peer has since answered and reset the connection.
[[nodiscard]] bool has_connected(const Descriptor& socket);
/// Returns the socket's pending errno value, or zero, and clears it.
int take_error(const Descriptor& socket);
/// Sets whether closing this TCP socket sends a reset instead of a FIN.
void reset_on_close(const Descriptor& socket, bool reset);

/// Sends one packet, and with it `attachment` if that is open. Returns whether it was sent.
bool send_packet(int socket, std::span<const std::byte> packet, const Descriptor& attachment);
/// Works like recv() with MSG_TRUNC. `attachment` becomes the descriptor that came with the packet,
/// or is left empty.
ssize_t receive_packet(int socket, std::span<std::byte> packet, Descriptor& attachment);

}  // namespace ibrelay::os
