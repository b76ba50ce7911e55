#pragma once

#include "config/config.hpp"
#include "kinds/sockets/task/rpc.hpp"

namespace ibrelay::kinds::sockets {

struct Settings {
  /// Only `udp` has this key.
  config::Duration idle_timeout = std::chrono::seconds(60);
  bool rewrite_rpcbind = false;
  /// The address from which a server's callbacks are passed on to clients.
  std::optional<config::Endpoint> callbacks_from;
  /// These two are set on a child of an `nfs` route. They are the RPC program that it carries, and
  /// the address that its clients dial.
  const RpcProgram* program = nullptr;
  std::optional<config::Endpoint> dialled;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::sockets
