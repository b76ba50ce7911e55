#pragma once

#include "control/session/dialled_session.hpp"
#include "kinds/sockets/port_lookup.hpp"
#include "kinds/sockets/task/counters.hpp"
#include "kinds/sockets/task/rpc_server.hpp"
#include "worker/socket_worker.hpp"

namespace ibrelay::kinds::sockets {

/// A TCP connection or a UDP flow, until its socket to a backend is connected. A subclass carries
/// the traffic.
class SocketSession : public control::DialledSession {
 public:
  /// `type` is SOCK_STREAM or SOCK_DGRAM.
  SocketSession(const Origin& origin, control::Ticket ticket, const control::LegAddresses& client,
                int type);

  void end(control::CloseReason reason) final;

 protected:
  /// Hands the sockets to the socket worker. Throws Error if resources are lacking.
  virtual void start_forwarding(os::Descriptor server) = 0;
  /// Drops a client that has been rejected.
  virtual void refuse_client() = 0;
  /// Starts a planned close, which ends in release().
  virtual void drain() = 0;
  /// Asks the socket worker to stop this session's task.
  virtual void stop_forwarding() = 0;
  /// The socket worker has stopped the task, and the counts are final.
  virtual void on_released() {}

  static control::Counts read_counts(const Counters& counters);
  /// Marks what the relay sends with the route's type_of_service.
  void mark(const os::Descriptor& socket, int family) const;

  worker::SocketWorker& socket_worker_;

 private:
  void start() final;
  void tear_down() final;
  void dial(const Address& target) final;
  void cancel_attempt(std::function<void()> then) final;

  void answer_with(RpcHandler handler);
  void connect_to(const Address& target);
  /// Starts a connect, and returns its errno value or zero. Throws Error for a fault of the
  /// relay's.
  int start_connect(const Address& target);
  void on_connect_ended();
  void look_up_port(const RpcProgram& program);
  void open(os::Descriptor server);

  int type_;
  /// The socket of the connect that is under way.
  os::Descriptor attempt_;
  /// If this is set, that connect is to rpcbind, to ask where this program listens.
  const RpcProgram* program_to_look_up_ = nullptr;
  std::optional<PortLookup> lookup_;
};

}  // namespace ibrelay::kinds::sockets
