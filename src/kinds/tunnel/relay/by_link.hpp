#pragma once

#include <map>

#include "kinds/tunnel/relay/host_link.hpp"

namespace ibrelay::kinds::tunnel {

/// A table with an entry for each link and each id that its host has chosen.
template <typename Value>
class ByLink {
 public:
  using Entries = std::map<std::uint32_t, Value>;

  Entries& of(const HostLink& link) { return entries_[&link]; }
  /// Null for an id that the host has withdrawn, or never gave.
  Value* find(const HostLink& link, std::uint32_t id) {
    const auto found = of(link).find(id);
    return found != of(link).end() ? &found->second : nullptr;
  }
  void forget(const HostLink& link) { entries_.erase(&link); }

 private:
  std::map<const HostLink*, Entries> entries_;
};

/// The most reliable QPs, datagram QPs and connects that one process may have waiting or joined.
inline constexpr std::size_t most_entries_per_link = 65536;

}  // namespace ibrelay::kinds::tunnel
