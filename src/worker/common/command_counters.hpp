#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "base/os/clock.hpp"
#include "protocols/adapter.hpp"
#include "worker/common/counters.hpp"

// What a staged connection's commands did, and where their time went. Background requests, such as
// keep-alives, are left out.
namespace ibrelay::worker {

/// The parts of a command's time.
enum class Delay : std::uint8_t {
  server,   ///< From forwarding the request until its reply comes.
  moving,   ///< Pulling the client's data, and then pushing data and reply until acknowledged.
  waiting,  ///< For staging, or for a place among the outstanding requests.
};

/// These names are indexed by Delay and by protocols::Operation. They appear in status and metrics.
inline constexpr std::array<std::string_view, 3> delay_names{"server", "moving", "waiting"};
inline constexpr std::array<std::string_view, 4> operation_names{"other", "read", "write", "flush"};

inline std::string_view name_of(Delay delay) {
  return delay_names[static_cast<std::size_t>(delay)];
}

/// Bucket N counts times below 2^N microseconds, and the last all longer ones.
inline constexpr std::size_t time_buckets = 27;

/// What a command adds to lies close together, since a busy relay finds none of it in the cache.
template <class Count>
struct CommandCounts {
  struct OfOperation {
    Count commands{};
    Count bytes{};
    Count errors{};
  };
  using ByDelay = std::array<Count, delay_names.size()>;

  ByDelay microseconds{};
  std::array<OfOperation, operation_names.size()> operations{};
  std::array<ByDelay, time_buckets> buckets{};
};

/// A worker's counts of commands. Other threads take copies, as CommandTotals.
struct CommandCounters : CommandCounts<Counter> {
  void count(const protocols::IoStats& io_stats) {
    OfOperation& own = operations[static_cast<std::size_t>(io_stats.operation)];
    own.commands.add(1);
    if (io_stats.failed) [[unlikely]] {
      own.errors.add(1);
    } else {
      own.bytes.add(io_stats.bytes);
    }
  }

  void time(Delay delay, std::uint64_t taken) {
    const auto part = static_cast<std::size_t>(delay);
    // Most commands do not wait at all.
    if (delay == Delay::waiting && taken == 0) return buckets[0][part].add(1);
    microseconds[part].add(taken);
    // This is std::bit_width, without its test for zero.
    const auto width = static_cast<std::size_t>(__builtin_clzll(2 * taken + 1) ^ 63);
    if (width >= time_buckets) [[unlikely]]
      return buckets.back()[part].add(1);
    buckets[width][part].add(1);
  }
};

struct CommandTotals : CommandCounts<std::uint64_t> {
  template <class Count>
  CommandTotals& operator+=(const CommandCounts<Count>& other) {
    for (std::size_t index = 0; index < operations.size(); ++index) {
      add(operations[index], other.operations[index]);
    }
    for (std::size_t delay = 0; delay < microseconds.size(); ++delay) {
      microseconds[delay] += value_of(other.microseconds[delay]);
      for (std::size_t bucket = 0; bucket < time_buckets; ++bucket) {
        buckets[bucket][delay] += value_of(other.buckets[bucket][delay]);
      }
    }
    return *this;
  }

  /// The sum over all operations.
  [[nodiscard]] OfOperation all() const {
    OfOperation sum;
    for (const OfOperation& each : operations) add(sum, each);
    return sum;
  }

 private:
  static std::uint64_t value_of(std::uint64_t count) { return count; }
  static std::uint64_t value_of(const Counter& count) { return count.get(); }

  static void add(OfOperation& sum, const auto& more) {
    sum.commands += value_of(more.commands);
    sum.bytes += value_of(more.bytes);
    sum.errors += value_of(more.errors);
  }
};

/// The commands that are outstanding at one moment.
struct Backlog {
  std::uint64_t commands = 0;
  /// The age of the oldest, and what that one is waiting for now.
  os::Duration oldest{};
  Delay oldest_at = Delay::server;

  Backlog& operator+=(const Backlog& other) {
    if (other.commands == 0) return *this;
    if (commands == 0 || other.oldest > oldest) *this = {commands, other.oldest, other.oldest_at};
    commands += other.commands;
    return *this;
  }
};

}  // namespace ibrelay::worker
