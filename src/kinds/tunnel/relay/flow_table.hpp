#pragma once

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Flow;
class HostTable;

/// Knows each host's datagram QPs, and opens a flow between two when one first sends to the other.
class FlowTable {
 public:
  explicit FlowTable(const HostTable& hosts) : hosts_(hosts) {}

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

  /// Returns nothing if a flow was started, and otherwise the reason to give the host, which is
  /// empty if the peer's QP is not there.
  std::optional<wire::Text> open(HostLink& link, Entry& entry, const wire::QpName& peer);

  const HostTable& hosts_;
  ByLink<Entry> entries_;
  Names names_;
};

}  // namespace ibrelay::kinds::tunnel
