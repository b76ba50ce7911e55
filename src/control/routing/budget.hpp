#pragma once

#include <unordered_map>

#include "control/routing/route.hpp"

namespace ibrelay::control {

/// Running totals of what all routes use and set aside, so that a Budget need not visit each route.
class Claims {
 public:
  struct Sums {
    Cost used;
    /// The reserves, the room for leases and the open files that routes have and do not use.
    Cost unused;
    /// The memory that is in use, or set aside for each route's largest lease.
    std::uint64_t needed = 0;
    std::uint64_t leased_staging = 0;
    std::uint64_t leased_windows = 0;
  };

  /// Must follow every change to the limits or to the table of routes.
  void configure(const std::vector<std::shared_ptr<Route>>& routes, Cost limits);
  /// Must follow every change to `route.memory`.
  void recount(const Route& route);

  [[nodiscard]] const Sums& sums() const { return sums_; }
  /// How many open files are guaranteed to each route that uses any.
  [[nodiscard]] std::uint64_t open_files_each() const { return open_files_each_; }

 private:
  Sums sums_;
  std::uint64_t open_files_each_ = 0;
  /// What each route has in the sums. A route that has left the table may still hold memory.
  std::unordered_map<const Route*, Sums> parts_;
};

/// A snapshot of what is left of the memory limits, after setting aside each route's memory_reserve
/// and the room for its largest lease.
class Budget {
 public:
  /// `held_elsewhere` is the memory that other engines hold.
  Budget(const Claims& claims, Cost limits, std::uint64_t held_elsewhere);

  /// How much more staging a route's connections may lease.
  struct Staging {
    std::uint64_t room;
    /// `room` is bounded by the route's own memory_limit, and not by what other routes use.
    bool is_own_limit;
    /// The route's leases have left too little memory for new clients.
    bool starves_new_clients;
  };

  /// Returns why the route cannot keep `cost` more for the life of a connection, or nothing if it
  /// can.
  [[nodiscard]] std::optional<CloseReason> check_room(const Route& route, Cost cost,
                                                      std::uint64_t largest_lease) const;
  /// How many times `each` fits in the first half of every limit. The other half is left for new
  /// clients.
  [[nodiscard]] std::uint64_t spare(const Route& route, Cost each) const;
  /// Whether a limit that covers the route is exceeded, as it can be once a reload has lowered it.
  [[nodiscard]] bool is_exceeded(const Route& route) const;
  [[nodiscard]] Staging staging_for(const Route& route) const;
  /// Whether a lane may lease a window. The rule is stricter than for staging, because posted
  /// receives cannot be withdrawn, so the lane may never return it.
  [[nodiscard]] bool has_window_for(const Route& route, std::uint64_t bytes) const;
  /// How many more files the route may open, without taking those that are guaranteed to other
  /// routes.
  [[nodiscard]] std::uint64_t open_files_for(const Route& route) const;
  /// The memory that is in use, or set aside for each route's largest lease.
  [[nodiscard]] std::uint64_t needed() const { return needed_; }
  [[nodiscard]] std::uint64_t leased_staging() const { return leased_staging_; }

 private:
  Cost limits_;
  /// What is used or set aside.
  Cost claimed_;
  std::uint64_t needed_ = 0;
  /// How many open files are guaranteed to each route that uses any.
  std::uint64_t guaranteed_open_files_ = 0;
  std::uint64_t leased_staging_ = 0;
  std::uint64_t leased_windows_ = 0;
};

/// The memory that a route's open connections cannot do without, which is their own plus the
/// largest lease.
std::uint64_t promised_memory(const Route& route);

}  // namespace ibrelay::control
