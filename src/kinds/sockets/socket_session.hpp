#pragma once

#include "control/routing/dial_plan.hpp"
#include "control/session/session.hpp"
#include "kinds/sockets/forwarder.hpp"
#include "kinds/sockets/port_lookup.hpp"
#include "kinds/sockets/rpc_server.hpp"

namespace ibrelay::kinds::sockets {

/// A TCP connection or a UDP flow. It holds the client while it dials one backend after another.
/// What follows is the subclass's.
class SocketSession : public control::Session {
 public:
  /// `type` is SOCK_STREAM or SOCK_DGRAM.
  SocketSession(const Origin& origin, control::Ticket ticket, const control::LegAddresses& client,
                int type);

  void begin() final;
  void end(control::CloseReason reason) final;
  void abort(control::CloseReason reason) final;

 protected:
  /// Has the forwarder carry the traffic. Throws Error if there are no means for that.
  virtual void start_forwarding(os::Descriptor server) = 0;
  /// The client will not be served.
  virtual void turn_away() = 0;
  /// Starts a planned close, which ends in release().
  virtual void wind_down() = 0;
  /// Posts to the forwarder what makes it let go of this session.
  virtual void stop_forwarding() = 0;
  /// The forwarder has let go, and the counts are final.
  virtual void on_released() {}

  /// Ends an open session. Calling it again does nothing.
  void release();
  [[nodiscard]] bool is_forwarding() const {
    return phase_ == Phase::open || phase_ == Phase::closing;
  }
  void server_answered();
  /// Marks what the relay sends with the route's type_of_service.
  void mark(const os::Descriptor& socket, int family) const;

  Forwarder& forwarder_;

 private:
  enum class Phase : std::uint8_t { connecting, open, closing, over };

  [[nodiscard]] std::string_view state_name() const final;
  // No device, queue pair or connection manager has anything to tell a socket.
  void on(const cm::Event& /*event*/) final {}
  void lose_device(const std::string& /*device*/) final {}
  void on_fault(worker::Side /*side*/, control::CloseReason /*ending*/) final {}
  void on_other(const worker::Event& /*event*/) final {}

  void answer_with(RpcHandler handler);
  void dial_next();
  void connect_to(const Address& target);
  void look_up_port(const RpcProgram& program);
  void open(os::Descriptor server);
  /// Starts a connect, and returns its errno value or zero. Throws Error for a fault of the
  /// relay's.
  int dial(const Address& target);
  void pass_over_port(int error);
  void await_connect();
  void on_connect_ended();
  void attempt_failed(const std::string& why);
  void drop_attempt();
  void reject(const control::CloseReason& reason);

  int type_;
  Phase phase_ = Phase::connecting;
  os::TimePoint deadline_;
  control::SourceChoice source_;
  control::DialPlan plan_;
  /// The socket of the connect that is under way.
  os::Descriptor attempt_;
  /// That connect is to rpcbind, to ask where this program listens.
  const RpcProgram* sought_ = nullptr;
  std::optional<PortLookup> lookup_;
};

}  // namespace ibrelay::kinds::sockets
