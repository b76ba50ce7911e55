#pragma once

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Companion;
class PairTable;

/// Holds each host's companions, and gives pairs the ones that their hosts name.
class CompanionTable {
 public:
  explicit CompanionTable(PairTable& pairs) : pairs_(pairs) {}

  void on(HostLink& link, const wire::OpenCompanion& request);
  void on(HostLink& link, const wire::CloseCompanion& closed);
  void on(HostLink& link, const wire::ReadyToSend& sending);
  void remove(const HostLink& link, std::uint32_t id) { entries_.of(link).erase(id); }
  void forget(const HostLink& link, const control::CloseReason& reason);

 private:
  PairTable& pairs_;
  ByLink<Companion*> entries_;
};

}  // namespace ibrelay::kinds::tunnel
