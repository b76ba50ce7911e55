#pragma once

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Flow;

/// Knows each host's datagram QPs, and opens a flow between two when one first sends to the other.
class FlowTable {
 public:
  void on(HostLink& link, const wire::Bind& bind);
  void on(HostLink& link, const wire::FlowRequest& seek);
  void on(HostLink& link, const wire::FlowReady& ready);
  void on(HostLink& link, const wire::CloseQp& withdrawal);
  void forget(const HostLink& link);

  /// A flow is over.
  void remove(const HostLink& link, std::uint32_t id, const wire::QpName& peer);

 private:
  /// By job and name. Of two claims to one QP, the earlier stands.
  using Names =
      std::multimap<std::pair<wire::Digest, wire::QpName>, std::pair<HostLink*, std::uint32_t>>;
  struct Entry {
    wire::Bind bind;
    Names::iterator place;
    std::map<wire::QpName, Flow*> flows;
  };

  /// Returns whether a flow was started.
  bool open(HostLink& link, Entry& entry, const wire::QpName& peer);

  ByLink<Entry> entries_;
  Names names_;
};

}  // namespace ibrelay::kinds::tunnel
