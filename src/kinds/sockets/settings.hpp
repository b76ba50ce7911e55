#pragma once

#include "config/config.hpp"
#include "kinds/sockets/rpc.hpp"

namespace ibrelay::kinds::sockets {

struct Settings {
  /// For UDP.
  config::Duration idle_timeout = std::chrono::seconds(60);
  bool rewrite_rpcbind = false;
  /// On a child of an `nfs` route: what it carries, and the address that its clients dial.
  const RpcProgram* program = nullptr;
  std::optional<config::Endpoint> dialled;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

}  // namespace ibrelay::kinds::sockets
