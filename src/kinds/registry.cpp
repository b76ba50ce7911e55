#include <array>

#include "control/routing/route_kind.hpp"

// To add a kind of route, define NAME::kind() in a folder beside this file and add its name here.
// The first is the default.
#define IBRELAY_EACH_KIND(apply) \
  apply(messages) apply(staged) apply(datagrams) apply(bridge) apply(tunnel) apply(tcp) apply(udp)

#define IBRELAY_DECLARE_KIND(name)  \
  namespace name {                  \
  const control::RouteKind& kind(); \
  }
#define IBRELAY_LIST_KIND(name) &kinds::name::kind(),

namespace ibrelay::kinds {
IBRELAY_EACH_KIND(IBRELAY_DECLARE_KIND)
}  // namespace ibrelay::kinds

std::span<const ibrelay::config::RouteKind* const> ibrelay::config::route_kinds() {
  static const auto all = std::to_array<const RouteKind*>({IBRELAY_EACH_KIND(IBRELAY_LIST_KIND)});
  return all;
}
