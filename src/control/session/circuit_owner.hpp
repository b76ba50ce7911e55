#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "control/status/status.hpp"
#include "datapath/circuit.hpp"
#include "os/helper.hpp"

namespace ibrelay::control {

/// Walks a circuit through its life, on whichever thread each part belongs to. One thing is
/// awaited at a time: each call that takes a `then` cancels the one before it.
class CircuitOwner {
 public:
  using Then = std::function<void()>;
  using Heir = std::function<void(std::unique_ptr<datapath::Circuit>)>;

  explicit CircuitOwner(os::Helper& memory_helper) : helper_(memory_helper) {}

  /// Allocates and assembles the circuit, and starts its tasks.
  void build(std::unique_ptr<datapath::Circuit> circuit, Then then,
             std::function<void(const Error&)> otherwise);
  void order(datapath::Step step, datapath::Side side = datapath::Side::client) const {
    circuit_->order(step, side);
  }
  void order(datapath::Step step, datapath::Side side, Then then);
  /// From any stage: stops the circuit, settles its counts and frees it.
  void retire(Then then);
  /// Has retire() free only the tasks and the memory, and pass the circuit with its QPs to `heir`.
  void pass_qps_to(Heir heir) { heir_ = std::move(heir); }
  /// `ending` is the best explanation so far of why the circuit is being retired, if it is.
  void on(datapath::Done done, const std::optional<Ending>& ending);

  /// The circuit, or null unless its tasks are on their workers.
  [[nodiscard]] datapath::Circuit* running() const {
    return stage_ == Stage::running || stage_ == Stage::releasing ? circuit_.get() : nullptr;
  }
  /// The counts so far, which are final once the circuit is retired.
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] Credits credits(datapath::Side from) const;

 private:
  enum class Stage : std::uint8_t { empty, allocating, assembling, running, releasing, freeing };

  void enter(Stage next);
  void assemble(const std::function<void(const Error&)>& otherwise);
  void await(datapath::Step step, datapath::Side side);
  void settle(const std::optional<Ending>& ending);
  void free();
  void proceed();

  os::Helper& helper_;
  Stage stage_ = Stage::empty;
  /// Only the helper thread may touch the circuit while it allocates or frees.
  std::unique_ptr<datapath::Circuit> circuit_;
  std::optional<Error> allocation_error_;
  bool retiring_ = false;
  datapath::Step awaited_step_ = datapath::Step::start;
  std::size_t awaited_answers_ = 0;
  Then then_;
  Heir heir_;
  Totals settled_;
};

}  // namespace ibrelay::control
