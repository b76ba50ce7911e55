#pragma once

#include "kinds/sockets/socket_session.hpp"
#include "kinds/sockets/task/tcp_task.hpp"

namespace ibrelay::kinds::sockets {

/// A client's TCP connection and the relay's to a backend. Unless all that was read has been passed
/// on, its end is a reset, so that no peer takes a part of a stream for the whole.
class TcpConnection final : public SocketSession, TcpTask::Observer {
 public:
  TcpConnection(const Origin& origin, control::Ticket ticket,
                const control::LegAddresses& addresses, os::SharedSocket client);

  [[nodiscard]] control::Totals totals() const override;
  [[nodiscard]] control::Usage usage() const override;

 private:
  void start_forwarding(os::Descriptor server) override;
  void refuse_client() override { client_.reset(); }
  void drain() override;
  void stop_forwarding() override;
  void on_released() override;
  void on_broken(worker::Side side, int code) override;
  void on_finished(worker::Side first) override;

  void configure(const os::Descriptor& socket) const;
  void limit_close();
  void release_when_quiet();
  void release_when_delivered();

  os::SharedSocket client_;
  std::shared_ptr<TcpTask> task_;
  worker::PerSide<bool> broken_{};
  bool ends_in_order_ = false;
  bool released_ = false;
  os::Timer close_deadline_;
};

}  // namespace ibrelay::kinds::sockets
