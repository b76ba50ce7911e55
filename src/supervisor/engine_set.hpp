#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "supervisor/engine_process.hpp"

namespace ibrelay::supervisor {

/// The engines that run, answering an operator as one relay. Any thread may call it.
class EngineSet {
 public:
  using Engine = std::shared_ptr<EngineProcess>;
  struct Members {
    /// Null from a crash until its replacement.
    Engine current;
    std::vector<Engine> old;
    /// The counts of the engines that have ended. Null until one has.
    std::shared_ptr<const Json> counts_left;

    /// The current engine comes first.
    [[nodiscard]] std::vector<Engine> all() const;
  };

  [[nodiscard]] Members members() const;
  /// Throws if there is no current engine.
  [[nodiscard]] Engine current() const;
  void promote(Engine engine);
  /// Takes out an engine that has ended, and keeps its counts.
  void remove(const Engine& engine);

  /// An engine that does not respond is marked so, and shown as it last was.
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
