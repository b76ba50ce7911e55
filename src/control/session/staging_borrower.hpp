#pragma once

#include "control/session/borrower.hpp"

namespace ibrelay::control {

/// Borrows a staged connection's staging from the StagingPool, and decides when it goes back.
class StagingBorrower final : public Borrower {
 public:
  /// How the pool stands, as far as one route's loans go.
  struct Outlook {
    std::uint64_t room = 0;
    /// What each borrower would have if all had the same.
    std::uint64_t share = 0;
    /// A connection of this route waits for a loan.
    bool is_awaited = false;
    /// Another route's connection does, or new clients need the room.
    bool is_scarce = false;
  };

  explicit StagingBorrower(const Setting& setting)
      : Borrower(setting, setting.ticket.route->memory.lent_staging) {}
  ~StagingBorrower() override { leave_pool(); }

  void ask(worker::WantsStaging wish);
  void take_back() override;
  void stop() override;

  // For the pool.
  [[nodiscard]] std::uint64_t least() const { return least_; }
  [[nodiscard]] os::TimePoint waiting_since() const { return since_; }
  void grant(const Outlook& outlook);
  void review(const Outlook& outlook);

 private:
  /// A request is withdrawn if a slow command holds it up. A demand is not.
  enum class Recall : std::uint8_t { none, requested, demanded };
  /// The task's counters at one time.
  struct Sample {
    os::TimePoint time;
    std::uint64_t moved = 0;
    std::uint64_t waits = 0;
  };

  void on_lent() override;
  void on_failure(const Error& error) override;
  void on_freed() override;

  void join_pool();
  void leave_pool();
  [[nodiscard]] Sample sample() const;
  [[nodiscard]] bool is_ill_sized(const Outlook& outlook);
  void recall(Recall how);
  void withdraw_recall();

  std::uint64_t least_ = 0;
  std::uint64_t most_ = 0;
  /// It starts small, since mapping and registering take time for every page.
  std::uint64_t appetite_ = 0;
  bool is_in_pool_ = false;
  bool is_asking_ = false;
  bool is_lent_ = false;
  Recall recall_ = Recall::none;
  /// When it began to wait, or to hold the loan.
  os::TimePoint since_;
  os::TimePoint undisturbed_until_;
  os::TimePoint failing_since_ = os::never;
  Sample last_sample_;
};

}  // namespace ibrelay::control
