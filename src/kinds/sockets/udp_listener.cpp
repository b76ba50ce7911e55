#include "kinds/sockets/udp_listener.hpp"

#include <sys/epoll.h>

namespace ibrelay::kinds::sockets {

void UdpListener::start() {
  if (const int code = forwarder_.watch(*socket_, EPOLLIN, shared_from_this())) {
    // As when the control thread cannot watch a descriptor.
    forwarder_.report([code] { throw Error("epoll_ctl", code); });
  }
}

void UdpListener::hand_over() {
  forwarder_.forget(*socket_);
  socket_.reset();
}

void UdpListener::close() {
  hand_over();
  for (const auto& [key, task] : flows_) task->lose_listener();
}

void UdpListener::remove(UdpTask& task) {
  task.stop();
  flows_.erase(task.key());
}

bool UdpListener::serve(int /*socket*/, std::uint32_t /*events*/) {
  constexpr int most_at_once = 64;
  DatagramBuffer buffer;
  for (int count = 0; count < most_at_once; ++count) {
    const std::optional<ClientDatagram> datagram = receive_from_client(*socket_, port_, buffer);
    if (!datagram) return false;
    take(*datagram);
  }
  return true;
}

void UdpListener::take(const ClientDatagram& datagram) {
  constexpr std::size_t most_unsettled = 512;
  auto flow = flows_.find(datagram.key);
  if (flow == flows_.end()) {
    if (unsettled_ == most_unsettled) {
      ++missed_;
      return;
    }
    ++unsettled_;
    flow =
        flows_.emplace(datagram.key, std::make_shared<UdpTask>(forwarder_, socket_, datagram.key))
            .first;
    forwarder_.report([self = shared_from_this(), task = flow->second,
                       missed = std::exchange(missed_, 0)] { self->admit_(self, task, missed); });
  }
  flow->second->take_from_client(datagram.bytes);
}

}  // namespace ibrelay::kinds::sockets
