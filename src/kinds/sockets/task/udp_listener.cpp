#include "kinds/sockets/task/udp_listener.hpp"

#include <sys/epoll.h>

namespace ibrelay::kinds::sockets {

void UdpListener::start() {
  if (const int code = socket_worker_.watch(*socket_, EPOLLIN, shared_from_this())) {
    // The error is thrown on the control thread, like that thread's own failures to watch a socket.
    socket_worker_.report([code] { throw Error("epoll_ctl", code); });
  }
}

void UdpListener::hand_over() {
  socket_worker_.forget(*socket_);
  socket_.reset();
}

void UdpListener::close() {
  hand_over();
  for (const auto& [key, task] : flows_) task->on_listener_closed();
}

void UdpListener::remove(UdpTask& task) {
  task.stop();
  flows_.erase(task.key());
}

bool UdpListener::serve(int /*socket*/, std::uint32_t /*events*/) {
  constexpr int max_per_turn = 64;
  DatagramBuffer buffer;
  for (int count = 0; count < max_per_turn; ++count) {
    const std::optional<ClientDatagram> datagram = receive_from_client(*socket_, port_, buffer);
    if (!datagram) return false;
    take(*datagram);
  }
  return true;
}

void UdpListener::take(const ClientDatagram& datagram) {
  constexpr std::size_t max_pending = 512;
  auto flow = flows_.find(datagram.key);
  if (flow == flows_.end()) {
    if (pending_ == max_pending) {
      ++missed_;
      return;
    }
    ++pending_;
    flow =
        flows_
            .emplace(datagram.key, std::make_shared<UdpTask>(socket_worker_, socket_, datagram.key))
            .first;
    socket_worker_.report(
        [self = shared_from_this(), task = flow->second, missed = std::exchange(missed_, 0)] {
          self->admit_(self, task, missed);
        });
  }
  flow->second->take_from_client(datagram.bytes);
}

}  // namespace ibrelay::kinds::sockets
