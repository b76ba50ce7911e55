#include "admin/server/request_server.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace ibrelay::admin {

using namespace std::chrono_literals;

RequestServer::RequestServer(int listener, Protocol protocol)
    : listener_(listener), protocol_(std::move(protocol)) {
  acceptor_.emplace(static_cast<os::Loop&>(*this), protocol_.name, std::nullopt);
}

RequestServer::~RequestServer() {
  acceptor_.reset();
  for (const Caller& caller : callers_) {
    shutdown(caller.socket.get(), caller.being_answered ? SHUT_RD : SHUT_RDWR);
  }
}

os::TimePoint RequestServer::turn(const os::Clock& clock) {
  callers_.remove_if([](const Caller& caller) { return caller.done.load(); });
  const int accepted = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
  // Accepting pauses after a failure, because the listener stays readable when descriptors run out.
  // It pauses briefly after a success too, so that a flood of callers cannot take a whole CPU.
  accept_paused_ = accepted >= 0 || errno != EAGAIN;
  if (accepted < 0) return accept_paused_ ? clock.now() + 100ms : os::never;

  os::Descriptor socket(accepted, "accept4");
  if (make_room()) {
    Caller& caller = callers_.emplace_back();
    caller.socket = std::move(socket);
    try {
      caller.thread = std::jthread([this, &caller] { serve(caller); });
    } catch (const std::system_error&) {
      callers_.pop_back();
    }
  }
  return clock.now() + 2ms;
}

bool RequestServer::make_room() {
  if (callers_.size() < max_callers) return true;
  const auto oldest =
      std::ranges::find_if(callers_, [](const Caller& caller) { return !caller.being_answered; });
  if (oldest == callers_.end()) return false;
  shutdown(oldest->socket.get(), SHUT_RDWR);
  callers_.erase(oldest);
  return true;
}

void RequestServer::serve(Caller& caller) const {
  const int socket = caller.socket.get();
  try {
    const Received request =
        receive_until(socket, protocol_.delimiters, protocol_.max_bytes, protocol_.timeout);
    if (request.outcome != Received::Outcome::closed) {
      caller.being_answered = true;
      const std::string reply = protocol_.respond(request);
      caller.being_answered = false;
      send_all(socket, reply, protocol_.timeout);
    }
  } catch (const std::exception&) {
    // The likely cause is a lack of memory. This caller's connection closes, and the relay goes on.
  }
  shutdown(socket, SHUT_RDWR);
  caller.done = true;
}

}  // namespace ibrelay::admin
