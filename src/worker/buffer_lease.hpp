#pragma once

#include "worker/task.hpp"

namespace ibrelay::worker {

/// A task's side of a lease: registered memory that it has only while it is busy. The control
/// thread's side is control::Lease.
class BufferLease {
 public:
  enum class State : std::uint8_t { none, requested, granted, recalled };

  BufferLease(const Task& task, Side from) : task_(task), from_(from) {}

  [[nodiscard]] State state() const { return state_; }
  /// Valid while the lease is granted or recalled.
  [[nodiscard]] const RegisteredMemory& memory() const { return memory_; }

  void request(std::uint64_t least, std::uint64_t most) {
    IBRELAY_ASSERT(state_ == State::none);
    state_ = State::requested;
    task_.report(LeaseRequest{from_, least, most});
  }

  void apply(const LeaseCommand& command) {
    using enum LeaseCommand::Kind;
    IBRELAY_ASSERT(state_ == State::requested || (command.kind != grant && command.kind != deny));
    if (command.kind == grant) memory_ = command.memory;
    if (command.kind == grant || command.kind == deny) {
      state_ = command.kind == grant ? State::granted : State::none;
    }
    // The control thread may have sent these before it learnt that the memory had been returned.
    if (command.kind == recall) begin_return();
    if (command.kind == cancel_recall && state_ == State::recalled) state_ = State::granted;
  }

  /// Recalls the lease on the task's own initiative.
  void begin_return() {
    if (state_ == State::granted) state_ = State::recalled;
  }

  /// Ends the lease. No posted work request may name its memory.
  void give_back() {
    IBRELAY_ASSERT(state_ == State::granted || state_ == State::recalled);
    state_ = State::none;
    memory_ = {};
    task_.report(LeaseReturned{from_});
  }

 private:
  const Task& task_;
  Side from_;
  State state_ = State::none;
  RegisteredMemory memory_;
};

}  // namespace ibrelay::worker
