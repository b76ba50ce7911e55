#pragma once

#include "kinds/tunnel/relay/call_table.hpp"
#include "kinds/tunnel/relay/companion_table.hpp"
#include "kinds/tunnel/relay/flow_table.hpp"
#include "kinds/tunnel/relay/host_table.hpp"
#include "kinds/tunnel/relay/pair_table.hpp"
#include "kinds/tunnel/relay/placements.hpp"

namespace ibrelay::kinds::tunnel {

/// The tables through which the hosts of one route find each other. They survive reloads.
struct Tables {
  static Tables& of(control::Route& route);

  /// Acts on a message from a host that has authenticated.
  void on(HostLink& link, const wire::Message& message);
  /// Stops matching new pairs and calls with this link.
  void retire(HostLink& link);
  void forget(const HostLink& link);

  HostTable hosts;
  CallTable calls{hosts};
  PairTable pairs{hosts, calls};
  CompanionTable companions{pairs};
  Placements placements;
  FlowTable flows{hosts};
};

}  // namespace ibrelay::kinds::tunnel
