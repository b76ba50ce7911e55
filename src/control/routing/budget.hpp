#pragma once

#include "control/routing/route.hpp"

namespace ibrelay::control {

/// What is left of the limits on memory at one moment, once every route has what is set aside for
/// it: its memory_reserve, and room for its largest loan.
class Budget {
 public:
  /// `used` includes what other engines hold.
  Budget(const std::vector<std::shared_ptr<Route>>& routes, Cost limits, Cost used);

  /// What a route's connections may borrow as staging, beyond what they have.
  struct Staging {
    std::uint64_t room;
    /// The route's own limit decides that, so other routes are not in its way.
    bool is_own_limit;
    /// Its loans have left too little for new clients.
    bool crowds_out_clients;
  };

  /// Why the route cannot have this much more for good, if it cannot.
  [[nodiscard]] std::optional<CloseReason> check_room(const Route& route, Cost cost,
                                                      std::uint64_t largest_loan) const;
  /// How often `each` fits in the first half of every limit. The rest is left for new clients.
  [[nodiscard]] std::uint64_t spare(const Route& route, Cost each) const;
  /// Whether a limit that covers the route is exceeded, as it can be once a reload has lowered it.
  [[nodiscard]] bool is_exceeded(const Route& route) const;
  [[nodiscard]] Staging staging_for(const Route& route) const;
  /// Whether a lane may borrow a window, which it may never be able to give back.
  [[nodiscard]] bool has_window_for(const Route& route, std::uint64_t bytes) const;
  /// The open files that the route may still take. Those that other routes are sure of are not.
  [[nodiscard]] std::uint64_t open_files_for(const Route& route) const;
  /// The memory that is used, or set aside for the largest loans.
  [[nodiscard]] std::uint64_t needed() const { return needed_; }
  [[nodiscard]] std::uint64_t lent_staging() const { return lent_staging_; }

 private:
  Cost limits_;
  /// What is used or set aside.
  Cost claimed_;
  std::uint64_t needed_ = 0;
  /// The open files that each route which uses any is sure of.
  std::uint64_t sure_open_files_ = 0;
  std::uint64_t lent_staging_ = 0;
  std::uint64_t lent_windows_ = 0;
};

/// The memory that a route's open connections cannot do without: their own, and the largest loan.
std::uint64_t promised_memory(const Route& route);

}  // namespace ibrelay::control
