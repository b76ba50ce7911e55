#include "admin/protocol/stream.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "ibrelay/error.hpp"

namespace ibrelay::admin {
namespace {

bool await_event(int socket, short event, os::TimePoint deadline) {
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - os::SteadyClock().now());
  pollfd watched{socket, event};
  return left.count() > 0 && poll(&watched, 1, static_cast<int>(left.count())) != 0;
}

bool may_try_again() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Received receive_until(int socket, std::span<const std::string_view> delimiters,
                       std::size_t max_bytes, os::Duration timeout) {
  const os::TimePoint deadline = os::SteadyClock().now() + timeout;
  std::string text;
  std::array<char, 16384> piece;
  while (text.size() < max_bytes) {
    if (!await_event(socket, POLLIN, deadline)) return {Received::Outcome::too_slow};
    const ssize_t count =
        recv(socket, piece.data(), std::min(piece.size(), max_bytes - text.size()), MSG_DONTWAIT);
    if (count < 0 && may_try_again()) continue;
    if (count <= 0) return {Received::Outcome::closed};
    const std::size_t searched = text.size();
    text.append(piece.data(), static_cast<std::size_t>(count));
    bool is_complete = false;
    for (const std::string_view delimiter : delimiters) {
      const std::size_t found =
          text.find(delimiter, searched - std::min(searched, delimiter.size()));
      if (found == std::string::npos) continue;
      text.resize(found + delimiter.size());
      is_complete = true;
    }
    if (is_complete) return {Received::Outcome::complete, std::move(text)};
  }
  return {Received::Outcome::too_long};
}

bool send_all(int socket, std::string_view text, os::Duration timeout) {
  const os::TimePoint deadline = os::SteadyClock().now() + timeout;
  while (!text.empty()) {
    const ssize_t count = send(socket, text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
    } else if (!may_try_again() || !await_event(socket, POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

sockaddr_un unix_address(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    throw Error(path, ENAMETOOLONG, "a socket's path has at most 107 bytes");
  }
  path.copy(address.sun_path, path.size());
  return address;
}

int connect_unix(int socket, std::string_view path) {
  const sockaddr_un address = unix_address(path);
  // The length leaves out the padding, which would otherwise become part of an abstract name.
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  return connect(socket, reinterpret_cast<const sockaddr*>(&address), length) == 0 ? 0 : errno;
}

}  // namespace ibrelay::admin
