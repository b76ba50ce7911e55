#pragma once

#include <map>
#include <string>
#include <vector>

#include "control/status/status.hpp"

namespace ibrelay::supervisor {

/// Records the runtime limits, so that the next engine starts with the same ones. The supervisor
/// keeps its own record, because the engine that was told may be frozen or dead by then.
class LimitRecord {
 public:
  LimitRecord() = default;
  explicit LimitRecord(const std::vector<control::RuntimeLimit>& limits);

  /// These mirror control::RuntimeLimits.
  void set(const control::RuntimeLimit& limit);
  void clear(const std::string& route, const config::ClientSelector& clients);
  [[nodiscard]] std::vector<control::RuntimeLimit> all() const;

 private:
  /// The limits for all routes together are under the empty name.
  std::map<std::string, std::vector<config::ClientLimit>> by_route_;
};

}  // namespace ibrelay::supervisor
