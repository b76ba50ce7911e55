#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/load/client.hpp"

namespace ibrelay::load {

enum class Direction : std::uint8_t { to_server, to_client, both };
enum class Quantity : std::uint8_t { throughput, latency };
enum class Path : std::uint8_t { direct, relayed };

std::string_view name_of(Direction direction);
std::string_view name_of(Quantity quantity);
std::string_view name_of(Path path);

struct Target {
  Path path = Path::direct;
  Address address;
};

/// A sweep measures every quantity, at every size, at every target.
struct Sweep {
  std::vector<Target> targets;
  std::vector<std::uint64_t> sizes{64, 4096, 65536};
  std::vector<Quantity> quantities{Quantity::throughput, Quantity::latency};
  Direction direction = Direction::to_server;
  std::uint32_t connections = 1;
  std::chrono::nanoseconds duration = std::chrono::seconds(2);
  /// Messages on each connection, in place of the duration.
  std::optional<std::uint64_t> count;
  bool verify = false;
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  Resources resources;

  [[nodiscard]] Trial trial(Quantity quantity, std::uint64_t size, const Target& target) const;
  /// The memory that the buffers of the sweep's largest trial take.
  [[nodiscard]] std::uint64_t memory() const;
};

struct Result {
  Quantity quantity = Quantity::throughput;
  std::uint64_t size = 0;
  Target target;
  Measurement measurement;

  [[nodiscard]] double seconds() const;
  /// The message rate of both directions together.
  [[nodiscard]] double messages_per_second() const;
  [[nodiscard]] double gigabits_per_second() const;
  [[nodiscard]] double round_trip_us(unsigned per_mille) const;
};

struct Report {
  std::vector<Result> results;
  /// Why the sweep stopped early; empty if it did not.
  std::string error;
};

/// Parses a list of sizes such as "64,4k", or a range such as "64..1M", in which each size is twice
/// the last. Throws config::BadValue.
std::vector<std::uint64_t> parse_sizes(std::string_view text);

/// Runs every measurement. It shows progress on one line of `terminal`, unless that is null.
Report run_sweep(const Sweep& sweep, std::FILE* terminal);

}  // namespace ibrelay::load
