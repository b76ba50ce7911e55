#pragma once

#include "kinds/tunnel/relay/call_table.hpp"
#include "kinds/tunnel/relay/flow_table.hpp"
#include "kinds/tunnel/relay/pair_table.hpp"

namespace ibrelay::kinds::tunnel {

/// Where the hosts of one route find each other. It outlasts reloads.
struct Exchange {
  static Exchange& of(control::Route& route);

  /// Acts on a message from a host that has been welcomed.
  void on(HostLink& link, const wire::Message& message);
  /// The link takes nothing new.
  void retire(HostLink& link);
  void forget(const HostLink& link);

  CallTable calls;
  PairTable pairs{calls};
  FlowTable flows;
};

}  // namespace ibrelay::kinds::tunnel
