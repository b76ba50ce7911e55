#include "control/routing/budget.hpp"

#include <fmt/core.h>

#include <utility>
#include "control/routing/capacity.hpp"

namespace ibrelay::control {
namespace {

std::uint64_t left_of(std::uint64_t limit, std::uint64_t taken) {
  return limit - std::min(limit, taken);
}

std::uint64_t own_limit_of(const Route& route) {
  // The default is far above any machine's memory, but small enough that sums do not overflow.
  return route.settings->memory_limit.value_or(std::uint64_t{1} << 60);
}

std::uint64_t reserve_of(const Route& route) {
  return route.removed ? 0 : route.settings->memory_reserve.value_or(0);
}

std::uint64_t unleased_set_aside(const Route::Memory& memory) {
  return left_of(memory.largest_lease, memory.leased_staging);
}

/// What a route uses, plus the room that is set aside for its largest lease.
Cost need_of(const Route::Memory& memory) {
  return memory.used + cost_of_lease(unleased_set_aside(memory));
}

Cost claim_of(const Route& route, const Route::Memory& memory) {
  Cost claim = need_of(memory);
  claim.memory = std::max(claim.memory, reserve_of(route));
  return claim;
}

bool keeps_open_files(const Route& route) {
  return !route.removed && uses_open_files(*route.settings);
}

std::uint64_t unused_open_files_of(const Route& route, std::uint64_t guaranteed) {
  return keeps_open_files(route) ? left_of(guaranteed, route.memory.used.open_files) : 0;
}

std::uint64_t unused_reserve_of(const Route& route) {
  return left_of(reserve_of(route), need_of(route.memory).memory);
}

}  // namespace

void Claims::configure(const std::vector<std::shared_ptr<Route>>& routes, Cost limits) {
  open_files_each_ = guaranteed_open_files(
      limits,
      std::ranges::count_if(routes, [](const auto& each) { return keeps_open_files(*each); }));
  for (const std::shared_ptr<Route>& route : routes) recount(*route);
}

void Claims::recount(const Route& route) {
  const Route::Memory& memory = route.memory;
  const Sums now{.used = memory.used,
                 .unused = claim_of(route, memory) - memory.used +
                           Cost{.open_files = unused_open_files_of(route, open_files_each_)},
                 .needed = need_of(memory).memory,
                 .leased_staging = memory.leased_staging,
                 .leased_windows = memory.leased_windows};
  const Sums before = std::exchange(parts_[&route], now);
  sums_.used = sums_.used + now.used - before.used;
  sums_.unused = sums_.unused + now.unused - before.unused;
  sums_.needed += now.needed - before.needed;
  sums_.leased_staging += now.leased_staging - before.leased_staging;
  sums_.leased_windows += now.leased_windows - before.leased_windows;
  if (route.removed && memory.used == Cost()) parts_.erase(&route);
}

Budget::Budget(const Claims& claims, Cost limits, std::uint64_t held_elsewhere)
    : limits_(limits),
      claimed_(claims.sums().used + claims.sums().unused + Cost{.memory = held_elsewhere}),
      needed_(claims.sums().needed),
      guaranteed_open_files_(claims.open_files_each()),
      leased_staging_(claims.sums().leased_staging),
      leased_windows_(claims.sums().leased_windows) {}

std::optional<CloseReason> Budget::check_room(const Route& route, Cost cost,
                                              std::uint64_t largest_lease) const {
  Route::Memory after = route.memory;
  after.used = after.used + cost;
  after.largest_lease = std::max(after.largest_lease, largest_lease);
  const Cost more = need_of(after) - need_of(route.memory);
  if (need_of(after).memory > own_limit_of(route)) {
    return CloseReason{
        Reason::memory_limit,
        fmt::format("it needs {} bytes, and {} of the route's {} are in use; raise the "
                    "route's memory_limit",
                    more.memory, need_of(route.memory).memory, own_limit_of(route))};
  }
  const Cost total = claimed_ + claim_of(route, after) - claim_of(route, route.memory);
  if (total.memory > limits_.memory) {
    return CloseReason{Reason::memory_limit,
                       fmt::format("it needs {} bytes, and {} of {} are in use or reserved; raise "
                                   "memory_limit",
                                   more.memory, claimed_.memory, limits_.memory)};
  }
  if (total.locked > limits_.locked) {
    return CloseReason{Reason::memlock,
                       fmt::format("it needs {} bytes locked, and {} of {} are in use; raise the "
                                   "memlock limit (ulimit -l, or LimitMEMLOCK= under systemd)",
                                   more.locked, claimed_.locked, limits_.locked)};
  }
  return std::nullopt;
}

std::uint64_t Budget::spare(const Route& route, Cost each) const {
  const std::uint64_t need = need_of(route.memory).memory;
  const std::uint64_t shared =
      std::max(left_of(limits_.memory / 2, claimed_.memory - unused_reserve_of(route)),
               left_of(reserve_of(route) / 2, need));
  return std::min({std::min(shared, left_of(own_limit_of(route) / 2, need)) / each.memory,
                   left_of(limits_.locked / 2, claimed_.locked) / each.locked,
                   left_of(limits_.connections / 2, claimed_.mapped_connections())});
}

std::uint64_t Budget::open_files_for(const Route& route) const {
  return left_of(limits_.open_files + unused_open_files_of(route, guaranteed_open_files_),
                 claimed_.open_files);
}

std::uint64_t promised_memory(const Route& route) {
  const Route::Memory& memory = route.memory;
  return memory.used.memory - memory.leased_windows - memory.leased_staging + memory.largest_lease;
}

bool Budget::is_exceeded(const Route& route) const {
  return claimed_.memory > limits_.memory || need_of(route.memory).memory > own_limit_of(route);
}

Budget::Staging Budget::staging_for(const Route& route) const {
  // Leases leave an eighth of the pool free for new clients. Once half of that eighth is gone, they
  // must shrink.
  const auto leasable = [](std::uint64_t free, std::uint64_t leased) {
    return left_of(free, (free + leased) / 8);
  };
  const Route::Memory& memory = route.memory;
  const std::uint64_t shared_free =
      std::min(left_of(limits_.memory, claimed_.memory) + unused_reserve_of(route),
               left_of(limits_.locked, claimed_.locked) / cost_of_lease(1).locked);
  const std::uint64_t own_free = left_of(own_limit_of(route), need_of(memory).memory);
  const std::uint64_t shared = leasable(shared_free, leased_staging_);
  const std::uint64_t own = leasable(own_free, memory.leased_staging);
  const bool is_short = shared_free < leased_staging_ / 16 || own_free < memory.leased_staging / 16;
  return {.room = unleased_set_aside(memory) + std::min(shared, own),
          .is_own_limit = own <= shared,
          .starves_new_clients = is_short && memory.leased_staging > memory.largest_lease};
}

bool Budget::has_window_for(const Route& route, std::uint64_t bytes) const {
  if (check_room(route, cost_of_lease(bytes), 0)) return false;
  // A leased window may never come back. So these leases take only a part of each limit, which
  // leaves room for as many clients as would fit if each had its whole window.
  const double own_part =
      static_cast<double>(cost_per_client(*route.settings).memory) / static_cast<double>(2 * bytes);
  const auto fits = [&, part = std::clamp(1 - own_part, 0.125, 0.75)](std::uint64_t leased,
                                                                      std::uint64_t limit) {
    return static_cast<double>(leased + bytes) <= part * static_cast<double>(limit);
  };
  const std::uint64_t own = route.memory.leased_windows;
  return fits(own, own_limit_of(route)) &&
         fits(leased_windows_, limits_.locked / cost_of_lease(1).locked) &&
         (fits(leased_windows_, limits_.memory) || fits(own, reserve_of(route)));
}

}  // namespace ibrelay::control
