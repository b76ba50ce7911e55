#pragma once

#include <string>
#include <vector>

#include "admin/service.hpp"

namespace ibrelay::admin {

/// An entry of one of the status's lists, and what it was a moment before.
struct Change {
  const Json* now;
  /// Null if it is new.
  const Json* before;
  double seconds;

  /// How fast the count at this JSON pointer grows, or all the counts in the map there.
  [[nodiscard]] double rate(const std::string& path) const;
  /// `side` is "client" or "server". What an adapter moves for a side counts as its traffic.
  [[nodiscard]] double byte_rate(const std::string& side) const;
  [[nodiscard]] bool is_held_up(const std::string& side) const;
  /// "CLIENT", "SERVER", "BOTH", "STAGING" or "-".
  [[nodiscard]] std::string slow_side() const;
};

/// Empty if the status has no such list.
std::vector<Change> changes_in(const char* list, const Json& now, const Json& before);

/// Whether an entry's oldest command has been outstanding for a second or more.
bool has_old_command(const Json& entry);

}  // namespace ibrelay::admin
