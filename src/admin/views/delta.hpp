#pragma once

#include <string>
#include <vector>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// Two samples of one entry of a status list, such as a route, from which rates are computed.
struct Delta {
  const Json* now;
  /// Null if the entry is new.
  const Json* before;
  double seconds;

  /// The growth per second of the counter at this JSON pointer, or of the sum of a map of counters.
  [[nodiscard]] double rate(const std::string& path) const;
  /// The bytes per second from `side`, which is "client" or "server". It includes the data that
  /// the relay moves for that side by RDMA read or write.
  [[nodiscard]] double byte_rate(const std::string& side) const;
};

/// Pairs each entry of `list` with its earlier sample. Empty if either status lacks the list.
std::vector<Delta> deltas_in(const char* list, const Json& now, const Json& before);

}  // namespace ibrelay::admin
