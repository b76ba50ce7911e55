#pragma once

#include <sys/un.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/os/clock.hpp"

// Blocking I/O on stream sockets. One timeout covers a whole message, so that a peer cannot hold a
// thread by trickling bytes.
namespace ibrelay::admin {

struct Received {
  enum class Outcome : std::uint8_t { complete, closed, too_long, too_slow };

  Outcome outcome = Outcome::complete;
  std::string text;
};

/// Reads up to and including the first of `delimiters` to arrive. Any bytes that were received
/// after it are discarded.
Received receive_until(int socket, std::span<const std::string_view> delimiters,
                       std::size_t max_bytes, os::Duration timeout);
inline Received receive_until(int socket, std::string_view delimiter, std::size_t max_bytes,
                              os::Duration timeout) {
  return receive_until(socket, std::span(&delimiter, 1), max_bytes, timeout);
}
/// Returns whether the whole text was sent.
bool send_all(int socket, std::string_view text, os::Duration timeout);

/// Throws if the path is too long.
sockaddr_un unix_address(std::string_view path);
/// Returns 0 or an errno value.
int connect_unix(int socket, std::string_view path);

}  // namespace ibrelay::admin
