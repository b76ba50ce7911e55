#pragma once

#include "control/memory/lease.hpp"

namespace ibrelay::control {

class StagingPool;

/// Leases a staged connection's staging from the StagingPool, and decides when to recall it.
class StagingLease final : public Lease {
 public:
  /// The state of the pool, as it concerns one route's leases.
  struct PoolState {
    std::uint64_t room = 0;
    /// The size that each lease would have if all were equal.
    std::uint64_t share = 0;
    /// A connection of this route waits for a lease.
    bool is_awaited = false;
    /// Another route's connection waits for one, or new clients need the room.
    bool is_scarce = false;
  };

  StagingLease(const Owner& owner, StagingPool& pool)
      : Lease(owner, owner.ticket.route->memory.leased_staging), pool_(pool) {}
  ~StagingLease() override { leave_pool(); }

  void on_returned() override;
  void stop() override;

  // For the pool.
  [[nodiscard]] std::uint64_t least() const { return least_; }
  [[nodiscard]] os::TimePoint waiting_since() const { return since_; }
  void grant_from(const PoolState& pool);
  void review(const PoolState& pool);

 private:
  /// A requested recall, which only resizes the lease, is cancelled if a slow command delays it. A
  /// demanded one frees memory for a connection that waits, and must finish within close_timeout.
  enum class Recall : std::uint8_t { none, requested, demanded };
  /// The task's counters at one time.
  struct Sample {
    os::TimePoint time;
    std::uint64_t moved = 0;
    std::uint64_t waits = 0;
  };

  void on_request(const worker::LeaseRequest& request) override;
  void on_granted() override;
  void on_failure(const Error& error) override;
  void on_unmapped(bool is_wanted_again) override;

  void join_pool();
  void leave_pool();
  [[nodiscard]] Sample sample() const;
  [[nodiscard]] bool needs_resizing(const PoolState& pool);
  void recall(Recall how);
  void cancel_recall();

  StagingPool& pool_;
  std::uint64_t least_ = 0;
  std::uint64_t most_ = 0;
  /// The size to ask for starts small, since mapping and registering take time for every page.
  std::uint64_t wanted_size_ = 0;
  bool is_in_pool_ = false;
  bool is_granted_ = false;
  Recall recall_ = Recall::none;
  /// When the connection began to wait for the lease, or was granted it.
  os::TimePoint since_;
  os::TimePoint no_resize_until_;
  os::TimePoint failing_since_ = os::never;
  Sample last_sample_;
};

}  // namespace ibrelay::control
