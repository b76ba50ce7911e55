#pragma once

#include <cstdint>

#include "base/os/clock.hpp"

// The handshake is an engine's first packet, which tells its supervisor whether the two are
// compatible. Its own layout must never change.
namespace ibrelay::cm {

/// Raise this when a message of messages.hpp changes, or what an engine starts with.
inline constexpr std::uint32_t link_version = 3;

/// Sends the handshake. Throws if `socket` is not a socket.
void send_handshake(int socket);
/// Waits for the handshake. Returns false if the other end has closed. Throws if it sends nothing
/// in time, or is of another version.
[[nodiscard]] bool await_handshake(int socket, os::Duration timeout);

}  // namespace ibrelay::cm
