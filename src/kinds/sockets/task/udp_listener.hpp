#pragma once

#include "kinds/sockets/task/udp_task.hpp"

namespace ibrelay::kinds::sockets {

/// Reads a listening UDP socket on the socket worker's thread, and gives each datagram to its
/// flow's task. Each new flow goes to the control thread for admission.
class UdpListener final : public worker::SocketWorker::Task,
                          public std::enable_shared_from_this<UdpListener> {
 public:
  /// Decides on a new flow, on the control thread. That thread must then post settle(), and post
  /// remove() when the flow is refused or ends. `missed` counts the datagrams that were dropped
  /// because too many new flows were awaiting admission.
  using Admit = std::function<void(const std::shared_ptr<UdpListener>& listener,
                                   const std::shared_ptr<UdpTask>& task, std::uint64_t missed)>;

  UdpListener(worker::SocketWorker& socket_worker, os::SharedSocket socket, std::uint16_t port,
              Admit admit)
      : socket_worker_(socket_worker),
        socket_(std::move(socket)),
        port_(port),
        admit_(std::move(admit)) {}

  void start();
  /// Stops reading. Flows can still reply to their clients, so the socket stays open until they
  /// end.
  void hand_over();
  /// Releases the socket, and makes every flow release it too.
  void close();
  /// Records that a new flow has been admitted or refused.
  void settle() { --pending_; }
  /// Forgets a flow that has ended, so that its client's next datagram starts a new one.
  void remove(UdpTask& task);
  bool serve(int socket, std::uint32_t events) override;

 private:
  void take(const ClientDatagram& datagram);

  worker::SocketWorker& socket_worker_;
  os::SharedSocket socket_;
  std::uint16_t port_;
  Admit admit_;
  std::map<FlowKey, std::shared_ptr<UdpTask>> flows_;
  std::size_t pending_ = 0;
  std::uint64_t missed_ = 0;
};

}  // namespace ibrelay::kinds::sockets
