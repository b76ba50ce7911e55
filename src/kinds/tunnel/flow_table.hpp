#pragma once

#include "kinds/tunnel/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Flow;

/// Knows each host's datagram QPs, and opens a flow between two when one first sends to the other.
class FlowTable {
 public:
  void on(Link& link, const wire::Bind& bind);
  void on(Link& link, const wire::Seek& seek);
  void on(Link& link, const wire::FlowReady& ready);
  void on(Link& link, const wire::Withdraw& withdrawal);
  void forget(const Link& link);

  /// A flow is over.
  void remove(const Link& link, std::uint32_t id, const wire::QpName& peer);

 private:
  /// By job and name. Of two claims to one QP, the earlier stands.
  using Names =
      std::multimap<std::pair<wire::Digest, wire::QpName>, std::pair<Link*, std::uint32_t>>;
  struct Entry {
    wire::Bind bind;
    Names::iterator place;
    std::map<wire::QpName, Flow*> flows;
  };

  /// Returns whether a flow was started.
  bool open(Link& link, Entry& entry, const wire::QpName& peer);

  ByLink<Entry> entries_;
  Names names_;
};

}  // namespace ibrelay::kinds::tunnel
