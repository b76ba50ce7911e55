#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/os/helper.hpp"
#include "control/status/status.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {

/// Takes a circuit through its life, doing each part on the thread that it belongs to. One thing is
/// awaited at a time, so retire() cancels the `then` of a build that has not finished.
class CircuitOwner {
 public:
  using Then = std::function<void()>;
  using QpKeeper = std::function<void(std::unique_ptr<worker::Circuit>)>;

  explicit CircuitOwner(os::Helper& memory_helper) : helper_(memory_helper) {}

  /// Allocates and assembles the circuit, and starts its tasks.
  void build(std::unique_ptr<worker::Circuit> circuit, Then then,
             std::function<void(const Error&)> otherwise);
  void order(worker::Step step) const { circuit_->order(step); }
  /// Stops the circuit, makes its counts final and frees it. It may be called at any stage.
  void retire(Then then);
  /// Has retire() free only the tasks and the memory, and pass the circuit with its QPs to
  /// `keeper`.
  void pass_qps_to(QpKeeper keeper) { qp_keeper_ = std::move(keeper); }
  /// `reason` is the best explanation so far of why the circuit is being retired, if it is.
  void on(worker::Done done, const std::optional<CloseReason>& reason);

  /// The circuit, or null unless its tasks are on their workers.
  [[nodiscard]] worker::Circuit* running() const {
    return stage_ == Stage::running || stage_ == Stage::releasing ? circuit_.get() : nullptr;
  }
  /// The counts so far, which are final once the circuit is retired.
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] Credits credits(worker::Side from) const;

 private:
  enum class Stage : std::uint8_t { empty, allocating, assembling, running, releasing, freeing };

  void enter(Stage next);
  void assemble(const std::function<void(const Error&)>& otherwise);
  void await(worker::Step step);
  void settle(const std::optional<CloseReason>& reason);
  void free();
  void proceed();

  os::Helper& helper_;
  Stage stage_ = Stage::empty;
  /// Only the helper thread may touch the circuit while it allocates or frees.
  std::unique_ptr<worker::Circuit> circuit_;
  std::optional<Error> allocation_error_;
  bool retiring_ = false;
  worker::Step awaited_step_ = worker::Step::start;
  std::size_t awaited_answers_ = 0;
  Then then_;
  QpKeeper qp_keeper_;
  /// The final counts. They take 1 KiB, which an open connection has no use for.
  std::unique_ptr<Totals> settled_;
};

}  // namespace ibrelay::control
