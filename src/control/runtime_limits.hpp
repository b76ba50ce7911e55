#pragma once

#include <string>
#include <vector>

#include "control/session/sessions.hpp"

namespace ibrelay::control {

/// How many open connections a new limit selects.
struct LimitedConnections {
  /// Those that are now held to the limit.
  std::uint64_t held = 0;
  /// Those for which a narrower limit decides.
  std::uint64_t overridden = 0;
};

/// Sets and clears the limits of `ibrelay limit`, on open connections and later ones. A limit for
/// one route is kept in that Route, so it lasts as long as a drain does, whatever the route's name.
class RuntimeLimits {
 public:
  explicit RuntimeLimits(Sessions& sessions) : sessions_(sessions) {}

  /// Throws std::invalid_argument if there is no such route, if no route that the limit is for can
  /// enforce it, or if there are too many limits.
  LimitedConnections set(const RuntimeLimit& limit);
  /// Clears the limit of these clients and every narrower one, on one route or, if `route` is
  /// empty, on all. Returns whether there was any. Throws like set() if there is no such route.
  bool clear(const std::string& route, const config::ClientSelector& clients);
  [[nodiscard]] std::vector<RuntimeLimit> all() const;

 private:
  Sessions& sessions_;
};

}  // namespace ibrelay::control
