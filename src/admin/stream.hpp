#pragma once

#include <sys/un.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/os/clock.hpp"

// Stream sockets, with one deadline for a whole text, so that a trickle cannot hold them.
namespace ibrelay::admin {

struct Received {
  enum class Outcome : std::uint8_t { whole, closed, too_long, too_slow };

  Outcome outcome = Outcome::whole;
  std::string text;
};

/// Reads up to and including `ending`, and drops what came with it.
Received receive_until(int socket, std::string_view reason, std::size_t most_bytes,
                       os::Duration patience);
/// Returns whether all of it went.
bool send_whole(int socket, std::string_view text, os::Duration patience);

/// Throws if the path is too long.
sockaddr_un unix_address(std::string_view path);
/// Returns 0 or an errno value.
int connect_unix(int socket, std::string_view path);

}  // namespace ibrelay::admin
