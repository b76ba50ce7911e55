#include <system_error>

#include "base/os/socket.hpp"
#include "config/route_kind.hpp"
#include "control/health/probe.hpp"

namespace ibrelay::control {
namespace {

/// Checks a TCP backend by connecting and closing. It sends a UDP backend an empty datagram, and
/// that check fails only if the backend's host refuses it.
class SocketProbe final : public Probe {
 public:
  explicit SocketProbe(Request request)
      : request_(std::move(request)),
        socket_(os::open_socket(request_.server.family(), is_udp() ? SOCK_DGRAM : SOCK_STREAM)),
        timer_(request_.runtime.timers) {
    if (request_.source.family() != AF_UNSPEC) os::bind_socket(socket_, request_.source);
    const Address& server = request_.server;
    if (connect(socket_.get(), server.get(), os::length_of(server)) != 0 && errno != EINPROGRESS) {
      timer_.after({}, [this, code = errno] { finish(code); });
      return;
    }
    if (is_udp()) {
      send(socket_.get(), nullptr, 0, 0);
      timer_.after(std::chrono::milliseconds(200), [this] { finish(os::take_error(socket_)); });
      return;
    }
    request_.runtime.watches.add_for_writing(socket_.get(), [this] {
      if (os::has_connected(socket_)) return finish(0);
      // If there is no error either, the event was for an earlier socket with this descriptor.
      if (const int code = os::take_error(socket_)) finish(code);
    });
    is_watched_ = true;
  }
  SocketProbe(const SocketProbe&) = delete;
  SocketProbe& operator=(const SocketProbe&) = delete;
  ~SocketProbe() override {
    if (is_watched_) request_.runtime.watches.remove(socket_.get());
  }

 private:
  [[nodiscard]] bool is_udp() const {
    return request_.route->kind->port_space() == config::PortSpace::udp;
  }

  void finish(int code) {
    std::exchange(request_.report,
                  nullptr)({code != 0 ? std::generic_category().message(code) : ""});
  }

  Request request_;
  os::Descriptor socket_;
  os::Timer timer_;
  bool is_watched_ = false;
};

}  // namespace

std::unique_ptr<Probe> start_socket_probe(Probe::Request request) {
  return std::make_unique<SocketProbe>(std::move(request));
}

}  // namespace ibrelay::control
