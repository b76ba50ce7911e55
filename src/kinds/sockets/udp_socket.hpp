#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/os/descriptor.hpp"
#include "ibrelay/address.hpp"

// Datagrams on a listening socket, which may have many addresses.
namespace ibrelay::kinds::sockets {

using DatagramBuffer = std::array<char, 65536>;

/// What tells one client's datagrams from another's.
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

/// Absent if none waits. `port` is the listener's.
std::optional<ClientDatagram> receive_from_client(const os::Descriptor& listener,
                                                  std::uint16_t port, DatagramBuffer& buffer);
/// Returns an errno value, or zero.
int send_to_client(const os::Descriptor& listener, const FlowKey& key, std::string_view bytes);

}  // namespace ibrelay::kinds::sockets
