#include "worker/rate_limit/rate_limit.hpp"

#include <algorithm>
#include <cmath>

namespace ibrelay::worker {
namespace {

double in_nanoseconds(os::Duration duration) { return static_cast<double>(duration.count()); }

/// The bound keeps a meter from overflowing.
os::Duration as_cost(double nanoseconds) {
  return os::Duration(std::llround(std::min(nanoseconds, in_nanoseconds(std::chrono::hours(1)))));
}

double units_of_one(const Toll& toll, const Demand& demand) {
  if (toll.unit == Toll::Unit::messages) return demand.is_continuation ? 0 : 1;
  if (toll.unit == Toll::Unit::bytes) return demand.bytes.client + demand.bytes.server;
  return toll.unit == Toll::Unit::bytes_from_client ? demand.bytes.client : demand.bytes.server;
}

}  // namespace

os::TimePoint Meter::charge(os::Duration cost, os::TimePoint earliest) {
  os::TimePoint before = paid_until_.load(std::memory_order_relaxed);
  while (!paid_until_.compare_exchange_weak(before, std::max(before, earliest) + cost,
                                            std::memory_order_relaxed)) {
  }
  return std::max(before, earliest);
}

double Pool::charge(os::Duration cost, os::TimePoint now, os::Duration burst) {
  // A step of several of the largest recent charges keeps the price steady between them, so that
  // large and small ones pay the same. If two workers race here, either result will do.
  const os::Duration earlier = step_.load(std::memory_order_relaxed);
  const os::Duration step = std::max({earlier - cost / 256, 4 * cost, burst / 16});
  if (step != earlier) step_.store(step, std::memory_order_relaxed);
  const os::Duration ahead = meter_.charge(cost, now - burst - step) - now;
  return 1 + std::max(in_nanoseconds(ahead), 0.0) / in_nanoseconds(step);
}

Reservation reserve(const std::vector<Toll>& tolls, const Demand& demand, double worker_price,
                    os::TimePoint now) {
  const auto price_of = [&](const Toll& toll) {
    return toll.is_for_worker ? worker_price : toll.price;
  };
  // Paying for several at once saves work, but they then pass in a lump.
  constexpr std::uint32_t most_at_once = 8;
  constexpr double longest_lump = 20'000;
  double dearest = 1;
  for (const Toll& toll : tolls) {
    const double price = std::max(price_of(toll), toll.client_price);
    dearest = std::max(dearest, price * units_of_one(toll, demand));
  }
  Reservation reservation{std::clamp(static_cast<std::uint32_t>(longest_lump / dearest), 1U,
                                     std::min(demand.count, most_at_once))};

  for (const Toll& toll : tolls) {
    const double units = reservation.count * units_of_one(toll, demand);
    double cost = units * price_of(toll);
    if (cost > 0) {
      if (toll.routes) cost *= toll.routes->charge(as_cost(cost), now, toll.burst);
      cost /= toll.weight;
      cost *= toll.clients->charge(as_cost(cost), now, toll.burst);
    }
    cost = std::max(cost, units * toll.client_price);
    if (cost == 0) continue;
    reservation.begins =
        std::max(reservation.begins, toll.client->charge(as_cost(cost), now - toll.burst));
  }
  return reservation;
}

}  // namespace ibrelay::worker
