#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <variant>

#include "worker/common/registered_memory.hpp"

// What the control thread sends to a worker.
namespace ibrelay::worker {

class RateClass;
class Task;
struct Cq;

/// The life cycle that tasks of every kind have in common.
enum class Step : std::uint8_t {
  start,    ///< Post receives, and hold what arrives. The task answers with Done.
  open,     ///< Both legs are up, so forward.
  probe,    ///< Find out whether the peers are alive.
  drain,    ///< Take no new work, and finish the rest without regard to rate limits.
  release,  ///< Count the last completions, and leave the worker. The task answers with Done.
};

struct Order {
  Task* task;
  Step step;
};

/// Runs an operation that only this kind of task has. The worker flushes the task afterwards.
struct Invoke {
  Task* task;
  std::function<void()> operation;
  /// Whether the task must first be given every completion that its CQs hold.
  bool polls_first = false;
};

/// A change to a task's BufferLease.
struct LeaseCommand {
  enum class Kind : std::uint8_t {
    grant,          ///< `memory` is what the task requested.
    deny,           ///< The request is refused, and the task may make another.
    recall,         ///< Return the memory as soon as no work request names it.
    cancel_recall,  ///< Go on using the memory, unless it has been returned already.
  };

  Task* task;
  Kind kind;
  RegisteredMemory memory;
};

/// Puts a task under these rate limits, or under none if the class is null.
struct SetRateClass {
  Task* task;
  std::shared_ptr<RateClass> rate_class;
};

struct AddCq {
  const Cq* cq;
};

/// Polls what destroyed QPs have left in a CQ, so that their `entries` can be reserved again.
struct SweepCq {
  const Cq* cq;
  std::uint32_t entries;
};

struct DropCq {
  const Cq* cq;
};

struct StopSpinning {};

using Command =
    std::variant<Order, Invoke, LeaseCommand, SetRateClass, AddCq, SweepCq, DropCq, StopSpinning>;

}  // namespace ibrelay::worker
