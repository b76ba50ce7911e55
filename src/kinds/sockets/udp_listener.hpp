#pragma once

#include "kinds/sockets/udp_task.hpp"

namespace ibrelay::kinds::sockets {

/// Reads a listening UDP socket on the forwarder's thread, and gives each datagram to its flow's
/// task. A flow that it does not know goes to the control thread for admission.
class UdpListener final : public Forwarder::Task, public std::enable_shared_from_this<UdpListener> {
 public:
  /// Is called on the control thread, which then posts settle(), and remove() in the end. `missed`
  /// counts the datagrams of new flows that were dropped because too many were waiting for that.
  using Admit = std::function<void(const std::shared_ptr<UdpListener>& listener,
                                   const std::shared_ptr<UdpTask>& task, std::uint64_t missed)>;

  UdpListener(Forwarder& forwarder, cm::SharedSocket socket, std::uint16_t port, Admit admit)
      : forwarder_(forwarder), socket_(std::move(socket)), port_(port), admit_(std::move(admit)) {}

  void start();
  /// Reads no more. Flows can still answer their clients, and the socket stays open until they end.
  void hand_over();
  /// Lets go of the socket, and has every flow do so.
  void close();
  /// A flow has been admitted or refused.
  void settle() { --unsettled_; }
  /// The flow has ended, so that its client's next datagram starts another.
  void remove(UdpTask& task);
  bool serve(int socket, std::uint32_t events) override;

 private:
  void take(const ClientDatagram& datagram);

  Forwarder& forwarder_;
  cm::SharedSocket socket_;
  std::uint16_t port_;
  Admit admit_;
  std::map<FlowKey, std::shared_ptr<UdpTask>> flows_;
  std::size_t unsettled_ = 0;
  std::uint64_t missed_ = 0;
};

}  // namespace ibrelay::kinds::sockets
