#pragma once

#include "kinds/sockets/socket_session.hpp"
#include "kinds/sockets/task/udp_listener.hpp"

namespace ibrelay::kinds::sockets {

/// One UDP client's path to its backend. Its own socket tells its replies from any other client's.
/// Nothing disconnects, so it lasts until it has been idle for idle_timeout.
class UdpFlow final : public SocketSession, UdpTask::Observer {
 public:
  UdpFlow(const Origin& origin, control::Ticket ticket, std::shared_ptr<UdpListener> listener,
          std::shared_ptr<UdpTask> task);

  void hand_over() override;
  [[nodiscard]] control::Totals totals() const override;

 private:
  void start_forwarding(os::Descriptor server) override;
  void refuse_client() override { stop_forwarding(); }
  void drain() override { release(); }
  void stop_forwarding() override;
  void on_first_reply() override { backend_accepted(); }
  void on_server_error(int code) override;
  void on_listener_closed() override { end({control::Reason::stopped, "its listener has closed"}); }

  std::shared_ptr<UdpListener> listener_;
  std::shared_ptr<UdpTask> task_;
  os::Timer last_replies_;
};

}  // namespace ibrelay::kinds::sockets
