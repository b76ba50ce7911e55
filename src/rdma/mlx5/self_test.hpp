#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/os/clock.hpp"
#include "base/os/pages.hpp"
#include "rdma/mlx5/queues.hpp"

namespace ibrelay::mlx5 {

/// Tests the direct path on a card, with two QPs in loopback. Each round waits for a CQ event, and
/// transfers and verifies data with every kind of request. There are enough rounds for each ring to
/// wrap several times, and the last one provokes an error. The test never blocks, and shares no
/// resources with the relay.
class SelfTest {
 public:
  /// How often to call advance().
  static constexpr std::chrono::microseconds interval{200};

  /// Throws Error if the test cannot be set up.
  explicit SelfTest(const std::string& device);

  /// Absent while the test runs. Then empty if it passed, and otherwise what went wrong.
  std::optional<std::string> advance(os::TimePoint now);

 private:
  void post_round();
  void post_overlong_send();
  [[nodiscard]] std::string error_in(const ibv_wc& completion) const;
  [[nodiscard]] std::string error_in_memory() const;
  [[nodiscard]] ibv_sge buffer(std::size_t index) const;
  [[nodiscard]] std::span<std::byte> bytes_of(std::size_t index) const;
  [[nodiscard]] QueuePair make_qp() const;

  Context context_;
  ProtectionDomain domain_;
  os::Pages pages_;
  MemoryRegion region_;
  CompletionChannel channel_;
  CompletionQueue cq_;
  CompletionRing completions_;
  QueuePair sender_;
  QueuePair receiver_;
  Direct::SendQueue sends_;
  Direct::ReceiveQueue receives_;
  queues::Scratch scratch_;

  std::uint32_t round_ = 0;
  /// A bit for each request of this round that has yet to complete.
  unsigned awaited_ = 0;
  bool is_asleep_ = false;
  os::TimePoint deadline_;
};

/// Runs the test to its end. Returns why the card cannot use the direct path; empty if it can.
std::string run_self_test(const std::string& device);

}  // namespace ibrelay::mlx5
