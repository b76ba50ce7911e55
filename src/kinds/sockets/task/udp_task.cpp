#include "kinds/sockets/task/udp_task.hpp"

#include <sys/epoll.h>

namespace ibrelay::kinds::sockets {

using worker::Side;

void UdpTask::start(Observer& observer, os::SharedSocket server, bool rewrite_rpcbind) {
  observer_ = &observer;
  server_ = std::move(server);
  if (rewrite_rpcbind) rpcbind_.emplace(key_.local);
  if (!listener_) return on_listener_closed();
  if (const int code = socket_worker_.watch(*server_, EPOLLIN, shared_from_this())) {
    notify([code](Observer& each) { each.on_server_error(code); });
  }
  for (const std::string& datagram : std::exchange(waiting_, {})) send_to_server(datagram);
}

void UdpTask::stop() {
  if (server_) socket_worker_.forget(*server_);
  observer_ = nullptr;
  server_.reset();
  listener_.reset();
}

void UdpTask::on_listener_closed() {
  listener_.reset();
  notify([](Observer& observer) { observer.on_listener_closed(); });
}

void UdpTask::notify(std::function<void(Observer&)> call) {
  if (observer_ == nullptr) return;
  socket_worker_.report([observer = observer_, call = std::move(call)] { call(*observer); });
}

void UdpTask::take_from_client(std::string_view datagram) {
  constexpr std::size_t max_waiting = 64;
  counters_.client.count_arrival(datagram.size());
  if (server_) return send_to_server(datagram);
  if (waiting_.size() == max_waiting || waiting_bytes_ >= sizeof(DatagramBuffer)) {
    return not_sent_.add(1);
  }
  waiting_.emplace_back(datagram);
  waiting_bytes_ += datagram.size();
}

void UdpTask::send_to_server(std::string_view datagram) {
  if (rpcbind_) rpcbind_->on_call(datagram);
  const int code = send(server_->get(), datagram.data(), datagram.size(), 0) < 0 ? errno : 0;
  count_send(Side::client, code);
  if (code == 0 || code == EAGAIN || code == ENOBUFS || code == EMSGSIZE) return;
  notify([code](Observer& observer) { observer.on_server_error(code); });
}

bool UdpTask::serve(int /*socket*/, std::uint32_t /*events*/) {
  constexpr int max_per_turn = 16;
  DatagramBuffer buffer;
  for (int count = 0; count < max_per_turn && listener_; ++count) {
    const ssize_t size = recv(server_->get(), buffer.data(), buffer.size(), 0);
    if (size >= 0) {
      take_from_server({buffer.data(), static_cast<std::size_t>(size)});
    } else if (errno == EAGAIN) {
      return false;
    } else if (errno != EMSGSIZE) {
      // EMSGSIZE is not a failure: a router has reported a smaller MTU, which the kernel now uses.
      notify([code = errno](Observer& observer) { observer.on_server_error(code); });
    }
  }
  return listener_ != nullptr;
}

void UdpTask::take_from_server(std::string_view datagram) {
  if (counters_.server.received.get() == 0) {
    notify([](Observer& observer) { observer.on_first_reply(); });
  }
  counters_.server.count_arrival(datagram.size());
  const std::optional<std::string> rewritten =
      rpcbind_ ? rpcbind_->rewrite_reply(datagram) : std::nullopt;
  count_send(Side::server, send_to_client(*listener_, key_, rewritten ? *rewritten : datagram));
}

void UdpTask::count_send(Side from, int code) {
  if (code == 0) return counters_[from].forwarded.add(1);
  (code == EMSGSIZE ? too_large_ : not_sent_).add(1);
}

}  // namespace ibrelay::kinds::sockets
