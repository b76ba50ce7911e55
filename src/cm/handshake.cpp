#include "cm/handshake.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <stdexcept>

#include "base/os/loop.hpp"
#include "cm/messages.hpp"

namespace ibrelay::cm {
namespace {

/// Hashes the sizes of all message types. This catches most changes for which link_version was not
/// raised, and a different layout from another compiler.
template <typename... Kinds>
constexpr std::uint32_t layout_of(const std::variant<Kinds...>* messages) {
  constexpr std::array sizes{sizeof(Kinds)...};
  std::uint32_t digest = sizeof(*messages);
  for (const std::size_t size : sizes) {
    digest = digest * 31 + static_cast<std::uint32_t>(size);
  }
  return digest;
}

struct EngineHandshake {
  std::uint32_t version = link_version;
  std::uint32_t commands = layout_of(static_cast<const Command*>(nullptr));
  std::uint32_t events = layout_of(static_cast<const Event*>(nullptr));

  bool operator==(const EngineHandshake&) const = default;
};

}  // namespace

void send_handshake(int socket) {
  const EngineHandshake ours;
  if (send(socket, &ours, sizeof(ours), MSG_NOSIGNAL) < 0) {
    throw Error("send", errno, "only ibrelay run --supervise can start an engine");
  }
}

bool await_handshake(int socket, os::Duration timeout) {
  const os::SteadyClock clock;
  const os::TimePoint deadline = clock.now() + timeout;
  EngineHandshake theirs{0, 0, 0};
  ssize_t size = 0;
  while ((size = recv(socket, &theirs, sizeof(theirs), MSG_DONTWAIT)) < 0 && errno == EAGAIN) {
    if (clock.now() >= deadline) throw std::runtime_error("it said nothing; is it ibrelay?");
    os::sleep_until(deadline, socket);
  }
  if (size <= 0) return false;
  if (theirs == EngineHandshake()) return true;
  throw std::runtime_error(fmt::format(
      "it is incompatible: its link is version {} and this supervisor's is {}{}; "
      "restart the relay to run it",
      theirs.version, link_version, theirs.version == link_version ? ", with another layout" : ""));
}

}  // namespace ibrelay::cm
