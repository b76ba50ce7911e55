#include <system_error>

#include "control/health/probe.hpp"
#include "os/socket.hpp"

namespace ibrelay::control {
namespace {

class TcpProbe final : public Probe {
 public:
  explicit TcpProbe(Request request)
      : request_(std::move(request)),
        socket_(os::open_socket(request_.server.family(), SOCK_STREAM)),
        timer_(request_.services.timers) {
    if (request_.source.family() != AF_UNSPEC) os::bind_socket(socket_, request_.source);
    const Address& server = request_.server;
    if (connect(socket_.get(), server.get(), os::length_of(server)) != 0 && errno != EINPROGRESS) {
      timer_.after({}, [this, code = errno] { finish(code); });
      return;
    }
    request_.services.watches.add_for_writing(socket_.get(), [this] {
      if (os::has_connected(socket_)) return finish(0);
      // With no error, the event was for an earlier socket of this number.
      if (const int code = os::take_error(socket_)) finish(code);
    });
    is_watched_ = true;
  }
  TcpProbe(const TcpProbe&) = delete;
  TcpProbe& operator=(const TcpProbe&) = delete;
  ~TcpProbe() override {
    if (is_watched_) request_.services.watches.remove(socket_.get());
  }

 private:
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

std::unique_ptr<Probe> start_tcp_probe(Probe::Request request) {
  return std::make_unique<TcpProbe>(std::move(request));
}

}  // namespace ibrelay::control
