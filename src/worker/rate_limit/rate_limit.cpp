#include "worker/rate_limit/rate_limit.hpp"

#include <algorithm>
#include <cmath>

namespace ibrelay::worker {
namespace {

double in_nanoseconds(os::Duration duration) { return static_cast<double>(duration.count()); }

/// A cost is capped at an hour, so that a bucket's time cannot overflow.
os::Duration as_cost(double nanoseconds) {
  return os::Duration(std::llround(std::min(nanoseconds, in_nanoseconds(std::chrono::hours(1)))));
}

double units_of_one(const RateLimit& limit, const Demand& demand) {
  using enum RateLimit::Unit;
  if (limit.unit == messages) return demand.is_continuation ? 0 : 1;
  if (limit.unit == bytes) return demand.bytes.client + demand.bytes.server;
  return limit.unit == bytes_from_client ? demand.bytes.client : demand.bytes.server;
}

/// Granting several messages at once saves work, but sends them in a burst. So a grant covers no
/// more than the tightest limit allows in 20 us.
std::uint32_t grant_size(const std::vector<RateLimit>& limits, const Demand& demand) {
  constexpr std::uint32_t most_messages = 8;
  constexpr double most_nanoseconds = 20'000;
  double slowest = 1;
  for (const RateLimit& limit : limits) {
    const double interval = std::max(limit.total_interval, limit.client_interval);
    slowest = std::max(slowest, interval * units_of_one(limit, demand));
  }
  return std::clamp(static_cast<std::uint32_t>(most_nanoseconds / slowest), 1U,
                    std::min(demand.count, most_messages));
}

}  // namespace

double FairShare::take(os::TimePoint now, os::Duration cost, os::Duration burst) {
  // The step is several times the largest recent cost. That keeps the factor steady from one large
  // message to the next, so large and small messages are charged alike. If two workers race to
  // store the step, either value will do.
  const os::Duration earlier = step_.load(std::memory_order_relaxed);
  const os::Duration step = std::max({earlier - cost / 256, 4 * cost, burst / 16});
  if (step != earlier) step_.store(step, std::memory_order_relaxed);
  const os::Duration debt = bucket_.take(now, cost, burst + step) - now;
  return 1 + std::max(in_nanoseconds(debt), 0.0) / in_nanoseconds(step);
}

Grant take_tokens(const std::vector<RateLimit>& limits, const Demand& demand, os::TimePoint now) {
  Grant grant{grant_size(limits, demand)};
  for (const RateLimit& limit : limits) {
    const double units = grant.count * units_of_one(limit, demand);
    double cost = units * limit.total_interval;
    if (cost > 0) {
      if (limit.among_routes) cost *= limit.among_routes->take(now, as_cost(cost), limit.burst);
      cost /= limit.weight;
      cost *= limit.among_clients->take(now, as_cost(cost), limit.burst);
    }
    cost = std::max(cost, units * limit.client_interval);
    if (cost == 0) continue;
    grant.begins = std::max(grant.begins, limit.client->take(now, as_cost(cost), limit.burst));
  }
  return grant;
}

}  // namespace ibrelay::worker
