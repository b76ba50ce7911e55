#pragma once

#include "control/routing/acceptor.hpp"
#include "kinds/sockets/task/udp_listener.hpp"

namespace ibrelay::kinds::sockets {

/// The control thread's side of a UdpListener: it admits new flows.
class UdpAcceptor final : public control::Acceptor {
 public:
  explicit UdpAcceptor(const control::AcceptorOrigin& origin);

  void close(std::function<void()> then) override;
  void hand_over() override;

 private:
  /// Flows that the socket worker has reported may arrive after the acceptor has gone.
  enum class State : std::uint8_t { open, handed_over, closed };

  worker::SocketWorker& socket_worker_;
  std::shared_ptr<State> state_ = std::make_shared<State>(State::open);
  std::shared_ptr<UdpListener> listener_;
};

}  // namespace ibrelay::kinds::sockets
