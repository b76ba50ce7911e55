#include "control/routing/source_choice.hpp"

#include <netinet/in.h>

#include <cerrno>

#include "config/source_rules.hpp"
#include "control/routing/route_kind.hpp"

namespace ibrelay::control {
namespace {

/// These are the source ports that Linux's RPC client uses by default. Lower ones belong to
/// well-known services.
constexpr unsigned first_rpc_port = 665;
constexpr unsigned rpc_ports = IPPORT_RESERVED - first_rpc_port;

}  // namespace

SourceChoice::SourceChoice(const config::Route& route, const Address& client)
    : mapped_(config::mapped_source(route, client)) {
  // A native InfiniBand address has no source port, and reports zero.
  if (kind_of(route).servers_trust_low_ports(route) && client.port() != 0 &&
      client.port() < IPPORT_RESERVED) {
    // Clients pick the same source ports, so offset each by its address.
    port_ = static_cast<std::uint16_t>(
        first_rpc_port + (client.port() + 7U * client.host_bytes().back()) % rpc_ports);
  }
}

Address SourceChoice::towards(const Address& target, const Address& usual) const {
  const Address source = mapped_.value_or(usual);
  if (port_ == 0 || target.family() == AF_IB) return source;
  if (source.family() != AF_UNSPEC) return source.with_port(port_);
  return Address::from_numeric(target.family() == AF_INET ? "0.0.0.0" : "::", port_)
      .value_or(source);
}

void SourceChoice::try_next_port(int error) {
  const bool has_others = error == EADDRINUSE && ++ports_tried_ < rpc_ports;
  port_ = static_cast<std::uint16_t>(
      has_others ? first_rpc_port + (port_ + 1U - first_rpc_port) % rpc_ports : 0);
}

std::string explain_ordinary_port(int error) {
  return error == EACCES
             ? "a client has a privileged port but the relay may not, so the server sees an "
               "ordinary one; grant CAP_NET_BIND_SERVICE"
             : "every privileged port is taken, so the server sees an ordinary one; spread "
               "clients over more addresses with source";
}

}  // namespace ibrelay::control
