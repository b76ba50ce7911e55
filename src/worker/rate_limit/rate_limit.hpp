#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/os/mailbox.hpp"
#include "base/os/token_bucket.hpp"
#include "worker/common/side.hpp"

// The arithmetic of rate limits and weights. A rate is kept as an interval, which is the
// nanoseconds that one byte or one message takes at that rate.
namespace ibrelay::worker {

/// A bucket that several workers take from, on a cache line of its own.
struct alignas(os::cache_line) SharedBucket : os::TokenBucket {};

/// Divides one rate among the clients of a route, or among the routes of a port, without making any
/// of them queue behind another. All take from one bucket. The deeper it is in debt, the more each
/// is charged on its own bucket, until together they fit. Busy users therefore get equal parts of
/// what the others leave.
class FairShare {
 public:
  /// Returns the factor, at least 1, by which the user must multiply `cost`.
  double take(os::TimePoint now, os::Duration cost, os::Duration burst);

 private:
  SharedBucket bucket_;
  /// The debt that raises the factor by one, which is the debt that each busy user causes.
  std::atomic<os::Duration> step_{};
};

/// What a task wants to send: `count` messages or commands, each with these bytes from each side.
struct Demand {
  std::uint32_t count = 1;
  PerSide<double> bytes{};
  /// When the first of them began to wait, if the task knows.
  os::TimePoint since = os::never;
  /// A later chunk of a request that has been counted already is charged only for its bytes.
  bool is_continuation = false;
};

/// One limit as it applies to one client of one route: a configured one, or the speed of a port.
struct RateLimit {
  enum class Unit : std::uint8_t { messages, bytes, bytes_from_client, bytes_from_server };

  Unit unit = Unit::messages;
  /// The interval for all users together, and for this client alone. Zero is no limit.
  double total_interval = 0;
  double client_interval = 0;
  /// Only a port's speed is shared among routes, in proportion to their weights.
  std::shared_ptr<FairShare> among_routes;
  double weight = 1;
  std::shared_ptr<FairShare> among_clients;
  std::shared_ptr<SharedBucket> client;
  os::Duration burst{};
};

/// Permission to send `count` messages or commands, from the time `begins`.
struct Grant {
  std::uint32_t count = 0;
  os::TimePoint begins = os::at_once;
};

/// Takes tokens from every limit, for at least one message of `demand`.
Grant take_tokens(const std::vector<RateLimit>& limits, const Demand& demand, os::TimePoint now);

}  // namespace ibrelay::worker
