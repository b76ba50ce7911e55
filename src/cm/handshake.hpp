#pragma once

#include <cstdint>

#include "base/os/clock.hpp"

// An engine's first packet, which tells its supervisor whether the two understand each other.
// The packet itself never changes.
namespace ibrelay::cm {

/// Raise it when a message of messages.hpp, or a field of an EngineStartup, changes.
inline constexpr std::uint32_t link_version = 2;

/// Sends the greeting. Throws if `socket` is not a socket.
void send_greeting(int socket);
/// Waits for the greeting. Returns false if the other end has closed. Throws if it is silent, or of
/// another version.
[[nodiscard]] bool await_greeting(int socket, os::Duration patience);

}  // namespace ibrelay::cm
