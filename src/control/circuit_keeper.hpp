#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "control/helper.hpp"
#include "control/status.hpp"
#include "engine/circuit.hpp"

namespace ibrelay::control {

/// Walks a circuit through its life, on whichever thread each part belongs to. One thing is
/// awaited at a time: each call that takes a `then` cancels the one before it.
class CircuitKeeper {
 public:
  using Then = std::function<void()>;

  explicit CircuitKeeper(Helper& memory_helper) : helper_(memory_helper) {}

  /// Allocates and assembles it, and starts its tasks.
  void build(std::unique_ptr<engine::Circuit> circuit, Then then,
             std::function<void(const Error&)> otherwise);
  void order(engine::Step step) const { circuit_->order(step); }
  void order(engine::Step step, engine::Side side, Then then);
  /// From any stage: stops it, settles its counts and frees it.
  void retire(Then then);
  void on(engine::Done done);

  /// Null unless its tasks are on their workers.
  [[nodiscard]] engine::Circuit* running() const {
    return stage_ == Stage::running || stage_ == Stage::releasing ? circuit_.get() : nullptr;
  }
  /// So far, or final once it is retired.
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] Credits credits(engine::Side from) const;

 private:
  enum class Stage : std::uint8_t { empty, allocating, assembling, running, releasing, freeing };

  void assemble(const std::function<void(const Error&)>& otherwise);
  void await(engine::Step step, engine::Side side);
  void settle();
  void free();
  void proceed();

  Helper& helper_;
  Stage stage_ = Stage::empty;
  /// The helper's, while it allocates or frees.
  std::unique_ptr<engine::Circuit> circuit_;
  std::optional<Error> allocation_error_;
  bool retiring_ = false;
  engine::Step awaited_step_ = engine::Step::start;
  std::size_t awaited_answers_ = 0;
  Then then_;
  Totals settled_;
};

}  // namespace ibrelay::control
