#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/os/descriptor.hpp"
#include "ibrelay/address.hpp"

// Receives and sends on a listening UDP socket. A wildcard socket has many addresses, so each reply
// must be sent from the one that its client dialled.
namespace ibrelay::kinds::sockets {

using DatagramBuffer = std::array<char, 65536>;

/// The pair of addresses that identifies a flow.
struct FlowKey {
  Address peer;
  /// The address and port that the client dialled.
  Address local;

  auto operator<=>(const FlowKey&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct ClientDatagram {
  FlowKey key;
  std::string_view bytes;
};

/// Returns nothing if no datagram is waiting. `port` is the listener's port.
std::optional<ClientDatagram> receive_from_client(const os::Descriptor& listener,
                                                  std::uint16_t port, DatagramBuffer& buffer);
/// Returns an errno value, or zero.
int send_to_client(const os::Descriptor& listener, const FlowKey& key, std::string_view bytes);

}  // namespace ibrelay::kinds::sockets
