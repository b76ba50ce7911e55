#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "supervisor/engine_process.hpp"

namespace ibrelay::supervisor {

/// The engines that run, answering an operator as one relay. Any thread may call it.
class Roster {
 public:
  using Engine = std::shared_ptr<EngineProcess>;
  struct Members {
    /// Null from a crash until its replacement.
    Engine current;
    std::vector<Engine> old;
    /// What the engines that have ended counted. Null before the first.
    std::shared_ptr<const Json> counts_left;

    [[nodiscard]] std::vector<Engine> all() const;
  };

  [[nodiscard]] Members members() const;
  /// Throws if there is none.
  [[nodiscard]] Engine current() const;
  void promote(Engine engine);
  /// For one that has ended. Its counts stay.
  void remove(const Engine& engine);

  [[nodiscard]] Json status(bool with_connections) const;
  /// drain, resume, remaining or close.
  [[nodiscard]] Json ask_all(const Json& request) const;

 private:
  mutable std::mutex mutex_;
  Members members_;
};

/// Longer than an engine waits for its own control thread.
inline constexpr std::chrono::seconds operator_patience{35};
/// For what can do without an answer, so that one stuck engine holds up nothing else.
inline constexpr std::chrono::seconds short_patience{3};

}  // namespace ibrelay::supervisor
