#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/os/clock.hpp"
#include "base/os/mailbox.hpp"
#include "worker/common/side.hpp"

// The arithmetic of limits and shares. A price is the nanoseconds that one byte or message takes at
// some rate, so traffic is paid for in time. Any worker may charge a meter.
namespace ibrelay::worker {

/// The time until which some traffic has paid.
class alignas(os::cache_line) Meter {
 public:
  /// Adds `cost`, and returns when it began. Time before `earliest` that was not used is lost.
  os::TimePoint charge(os::Duration cost, os::TimePoint earliest);

 private:
  std::atomic<os::TimePoint> paid_until_ = os::at_once;
};

/// A rate that several users share. It makes none of them wait for another. The further they run
/// ahead of the rate together, the higher the price for each, until they fit. So the busy ones get
/// equal parts of what the modest ones leave.
class Pool {
 public:
  /// Returns the factor, at least 1, by which the user must multiply `cost`.
  double charge(os::Duration cost, os::TimePoint now, os::Duration burst);

 private:
  Meter meter_;
  /// How far ahead the pool runs for each busy user.
  std::atomic<os::Duration> step_{};
};

/// What a task wants to pass: `count` messages or commands, each with these bytes from each side.
struct Demand {
  std::uint32_t count = 1;
  PerSide<double> bytes{};
  /// When the first began to wait, if the task knows.
  os::TimePoint since = os::never;
  /// It is a later piece of a request that has been counted, so only its bytes are paid for.
  bool is_continuation = false;
};

/// One thing that is scarce, as one client of one route pays for it.
struct Toll {
  enum class Unit : std::uint8_t { messages, bytes, bytes_from_client, bytes_from_server };

  Unit unit = Unit::messages;
  /// What all users together pay, or zero. Unless the worker is what is scarce, and sets it.
  double price = 0;
  bool is_for_worker = false;
  /// If routes share it: their pool, unless it is a worker, and this route's weight.
  std::shared_ptr<Pool> routes;
  double weight = 1;
  std::shared_ptr<Pool> clients;
  /// The least that the client pays.
  double client_price = 0;
  std::shared_ptr<Meter> client;
  /// How much unused time may be saved up.
  os::Duration burst{};
};

struct Reservation {
  std::uint32_t count = 0;
  os::TimePoint begins = os::at_once;
};

/// Pays every toll for at least one of `demand`, and says when those may pass.
Reservation reserve(const std::vector<Toll>& tolls, const Demand& demand, double worker_price,
                    os::TimePoint now);

}  // namespace ibrelay::worker
