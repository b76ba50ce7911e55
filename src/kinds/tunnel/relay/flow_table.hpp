#pragma once

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Flow;

/// Knows each host's datagram QPs, and opens a flow between two when one first sends to the other.
class FlowTable {
 public:
  void on(HostLink& link, const wire::Bind& bind);
  void on(HostLink& link, const wire::FlowRequest& request);
  void on(HostLink& link, const wire::FlowReady& ready);
  void on(HostLink& link, const wire::CloseQp& closed);
  void forget(const HostLink& link);

  /// Removes a flow that has ended.
  void remove(const HostLink& link, std::uint32_t id, const wire::QpName& peer);

 private:
  /// The bound QPs, by job and name. If two hosts claim one QP, the earlier claim is used.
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
