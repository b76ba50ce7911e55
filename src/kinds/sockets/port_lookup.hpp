#pragma once

#include "control/session/services.hpp"
#include "kinds/sockets/task/rpc.hpp"

namespace ibrelay::kinds::sockets {

/// Asks a host's rpcbind for the port of one program. Nothing is cached, since a server that
/// restarts may choose other ports.
class PortLookup {
 public:
  /// Receives the port, or zero and the reason for the failure. It may destroy the lookup.
  using Done = std::function<void(std::uint16_t port, const std::string& failure)>;

  /// `socket` must be connected to rpcbind over the transport whose port is wanted, because rpcbind
  /// answers for the transport that the call arrives on.
  PortLookup(control::Services& services, os::Descriptor socket, int type,
             const RpcProgram& program, Done done);
  PortLookup(const PortLookup&) = delete;
  PortLookup& operator=(const PortLookup&) = delete;
  ~PortLookup() { watches_.remove(socket_.get()); }

 private:
  static constexpr std::size_t max_reply_size = 256;

  void send_call();
  void read();
  void finish(std::uint16_t port, const std::string& failure = {});

  os::Watches& watches_;
  os::Descriptor socket_;
  bool is_stream_;
  const RpcProgram& program_;
  Done done_;
  std::uint32_t xid_;
  RecordReader records_{max_reply_size};
  os::Timer retransmit_timer_;
};

}  // namespace ibrelay::kinds::sockets
