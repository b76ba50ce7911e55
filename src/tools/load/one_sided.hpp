#pragma once

#include <cstdint>
#include <span>

#include "ibrelay/endpoint.hpp"
#include "tools/load/outcome.hpp"
#include "tools/load/wire.hpp"

// Checked RDMA writes, reads and atomics. Before each data message, the client posts one round of
// them to the server's memory, which is laid out as follows:
//
//   the word for atomics | the pattern | slots for writes
//
// Both ends compute the pattern from the plan's seed, and each read or write moves a random part of
// it. The server checks a write when the message behind it arrives, and the client checks the rest.
namespace ibrelay::load {

/// What the seed chooses for the round with this number.
struct Round {
  struct Transfer {
    /// Where in the pattern the bytes come from.
    std::size_t source = 0;
    /// Where in its slot the bytes go.
    std::size_t offset = 0;
    std::size_t size = 0;
  };
  enum class Atomic : std::uint8_t { fetch_add, swap, failing_swap };

  Round(const Plan& plan, std::uint64_t number);

  /// The word's value after this round's atomic operation.
  [[nodiscard]] std::uint64_t apply(std::uint64_t word) const;

  Transfer write;
  Transfer read;
  Atomic atomic{};
  std::uint64_t operand = 0;
};

/// The server's side.
class OneSidedTarget {
 public:
  /// The memory that a server needs if it keeps `window` receives posted.
  static std::size_t bytes(const Plan& plan, std::uint32_t window);
  /// `memory` must be zeroed.
  OneSidedTarget(const Plan& plan, std::span<std::byte> memory);

  /// Checks the write of this round, and clears its slot for another. Throws FaultError.
  void check_write(std::uint64_t number, Counts& counts) const;

 private:
  Plan plan_;
  std::span<std::byte> memory_;
};

/// The client's side.
class OneSidedInitiator {
 public:
  /// The most work requests in a round.
  static constexpr std::uint32_t round_size = 3;

  /// `target` is the server's memory. Throws FaultError if that is too small.
  OneSidedInitiator(const Plan& plan, Endpoint& endpoint, std::uint32_t window,
                    const RemoteMemory& target);

  /// The send queue must have room for the round, and for the message that follows it.
  void post_round(std::uint64_t number);
  /// Checks the result of a work request of a round. Throws FaultError.
  void check_completion(std::uint64_t id, Counts& counts);

 private:
  void post_atomic(const Round& round, std::uint64_t number);
  void check_atomic(std::uint64_t number);
  [[nodiscard]] RegisteredSpan read_slot(std::uint64_t number) const;
  [[nodiscard]] RegisteredSpan atomic_result(std::uint64_t number) const;

  Plan plan_;
  Endpoint& endpoint_;
  RemoteMemory target_;
  /// The most rounds whose results can be outstanding.
  std::size_t slots_;
  RegisteredSpan pattern_;
  RegisteredSpan read_slots_;
  RegisteredSpan atomic_results_;
  /// The word's value after all the atomics that have been posted, and after those checked.
  std::uint64_t posted_word_ = 0;
  std::uint64_t checked_word_ = 0;
};

}  // namespace ibrelay::load
