#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "supervisor/engine_process.hpp"

namespace ibrelay::supervisor {

/// The running engines, which it presents to an operator as one relay. Any thread may call it.
class EngineSet {
 public:
  using Engine = std::shared_ptr<EngineProcess>;
  struct Members {
    /// Null from a crash until its replacement.
    Engine current;
    std::vector<Engine> old;
    /// The summed counters of the engines that have ended. Null until one has.
    std::shared_ptr<const Json> ended_counters;

    /// The current engine comes first.
    [[nodiscard]] std::vector<Engine> all() const;
  };

  [[nodiscard]] Members members() const;
  /// Throws if there is no current engine.
  [[nodiscard]] Engine current() const;
  void promote(Engine engine);
  /// Removes an engine that has ended, and keeps its counters.
  void remove(const Engine& engine);

  /// Returns the merged status. An engine that does not respond is marked as such, and its last
  /// status is used.
  [[nodiscard]] Json status(bool with_connections) const;
  [[nodiscard]] Json readiness() const;
  /// Sends a drain, resume, remaining or close to every engine, and adds up the replies.
  /// `unresponsive` lists the pids of the engines that gave none.
  [[nodiscard]] Json ask_all(const Json& request) const;

 private:
  mutable std::mutex mutex_;
  Members members_;
};

}  // namespace ibrelay::supervisor
