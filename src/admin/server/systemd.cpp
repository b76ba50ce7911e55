#include "admin/server/systemd.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "admin/protocol/stream.hpp"

namespace ibrelay::admin {

void notify_systemd(std::string_view state) {
  const char* setting = std::getenv("NOTIFY_SOCKET");
  std::string path = setting != nullptr ? setting : "";
  if (path.empty() || path.size() >= sizeof(sockaddr_un::sun_path)) return;
  if (path.front() == '@') path.front() = '\0';
  const int datagrams = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (datagrams < 0) return;
  if (connect_unix(datagrams, path) == 0) send_all(datagrams, state, std::chrono::seconds(1));
  close(datagrams);
}

os::TimePoint SystemdNotifier::report(bool running, bool stopping, os::TimePoint now) {
  if (!running && !stopping && now < start_deadline_) return start_deadline_;
  std::string_view state = "READY=1\nSTATUS=Not yet listening everywhere; see ibrelay status";
  if (running) state = "READY=1\nSTATUS=Relaying";
  if (stopping) state = "STOPPING=1\nSTATUS=Closing connections";
  if (state != reported_) notify_systemd(state);
  reported_ = state;
  return os::never;
}

}  // namespace ibrelay::admin
