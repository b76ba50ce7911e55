#pragma once

#include <map>
#include <string>
#include <vector>

#include "supervisor/engine_startup.hpp"

namespace ibrelay::supervisor {

/// Records what is drained, so that the next engine starts with the same drains. The supervisor
/// keeps its own record, because the engine that was told may be frozen or dead by then.
class DrainRecord {
 public:
  DrainRecord() = default;
  /// Takes the routes, the backends and their drains from an engine's status.
  explicit DrainRecord(const Json& status);

  /// These mirror control::Drains::drain() and resume().
  void drain(const control::DrainTarget& target);
  void resume(const control::DrainTarget& target);
  [[nodiscard]] std::vector<control::DrainTarget> targets() const;

 private:
  struct Route {
    bool draining = false;
    std::map<std::string, bool> backends;
  };

  bool everything_ = false;
  std::map<std::string, Route> routes_;
  std::vector<control::DrainTarget> clients_;
};

}  // namespace ibrelay::supervisor
