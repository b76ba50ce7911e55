#pragma once

#include "control/routing/acceptor.hpp"
#include "control/session/services.hpp"

namespace ibrelay::kinds::sockets {

/// Accepts TCP clients on the control thread.
class TcpAcceptor final : public control::Acceptor {
 public:
  explicit TcpAcceptor(const control::AcceptorOrigin& origin);
  TcpAcceptor(const TcpAcceptor&) = delete;
  TcpAcceptor& operator=(const TcpAcceptor&) = delete;
  ~TcpAcceptor() override;

  void close(std::function<void()> then) override;
  void hand_over() override { accept_some(); }

 private:
  void watch();
  void accept_some();
  void pause(int error);
  void admit(os::Descriptor socket, const Address& peer);

  control::Services& services_;
  cm::ListenPoint point_;
  os::SharedSocket socket_;
  os::Timer resume_;
};

}  // namespace ibrelay::kinds::sockets
