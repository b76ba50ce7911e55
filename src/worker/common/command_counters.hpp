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

/// A worker counts in Counters, and other threads take copies in plain numbers.
template <typename Number>
struct CommandCounts {
  struct OfOperation {
    Number commands{};
    Number bytes{};
    Number errors{};
  };
  struct Histogram {
    Number microseconds{};
    std::array<Number, time_buckets> buckets{};
  };

  std::array<OfOperation, operation_names.size()> operations{};
  std::array<Histogram, delay_names.size()> delays{};
};

struct CommandTotals : CommandCounts<std::uint64_t> {
  template <typename Number>
  CommandTotals& operator+=(const CommandCounts<Number>& other) {
    for (std::size_t index = 0; index < operations.size(); ++index) {
      operations[index].commands += value_of(other.operations[index].commands);
      operations[index].bytes += value_of(other.operations[index].bytes);
      operations[index].errors += value_of(other.operations[index].errors);
    }
    for (std::size_t index = 0; index < delays.size(); ++index) {
      delays[index].microseconds += value_of(other.delays[index].microseconds);
      for (std::size_t bucket = 0; bucket < time_buckets; ++bucket) {
        delays[index].buckets[bucket] += value_of(other.delays[index].buckets[bucket]);
      }
    }
    return *this;
  }

  /// The sum over all operations.
  [[nodiscard]] OfOperation all() const {
    OfOperation sum;
    for (const OfOperation& each : operations) {
      sum = {sum.commands + each.commands, sum.bytes + each.bytes, sum.errors + each.errors};
    }
    return sum;
  }

 private:
  static std::uint64_t value_of(std::uint64_t number) { return number; }
  static std::uint64_t value_of(const Counter& counter) { return counter.get(); }
};

class CommandCounters : public CommandCounts<Counter> {
 public:
  void count(const protocols::IoStats& io_stats) {
    OfOperation& own = operations[static_cast<std::size_t>(io_stats.operation)];
    own.commands.add(1);
    if (io_stats.failed) [[unlikely]] {
      own.errors.add(1);
    } else {
      own.bytes.add(io_stats.bytes);
    }
  }

  void time(Delay delay, std::uint64_t microseconds) {
    Histogram& own = delays[static_cast<std::size_t>(delay)];
    own.microseconds.add(microseconds);
    // This is std::bit_width, without its test for zero.
    const auto width = static_cast<std::size_t>(__builtin_clzll(2 * microseconds + 1) ^ 63);
    if (width >= time_buckets) [[unlikely]]
      return own.buckets.back().add(1);
    own.buckets[width].add(1);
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
