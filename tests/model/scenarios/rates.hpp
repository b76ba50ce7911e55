#pragma once

#include "scenarios/scenario.hpp"

// Steady loads, and the rates at which they get through.
namespace ibrelay::model {

using Talks = std::vector<Conversation*>;

inline constexpr std::uint32_t without_end = 100'000'000;
inline constexpr std::uint16_t second_route_port = first_route_port + 1;

/// Connections that send as fast as they may: messages of `size` bytes, or else tiny ones.
inline Talks flood(World& world, std::size_t connections, const Dialling& dialling = {},
                   std::uint32_t size = 0) {
  const Script sender{.sends = {.count = without_end,
                                .max_size = 1,
                                .sizes = std::vector(size == 0 ? 0 : 20'000, size)},
                      .depth = 32};
  const Script receiver{.manners = {.receives = 64, .receive_size = std::max(size, 1U)}};
  Talks talks;
  while (talks.size() < connections) talks.push_back(&world.converse(sender, receiver, dialling));
  return talks;
}

/// An NFS client of the second route that keeps `depth` reads and writes of 4 KiB outstanding.
inline Conversation& copy_over_nfs(World& world, std::uint32_t commands, std::uint32_t depth,
                                   std::size_t client = 0) {
  Workload workload{.dialect = &nfs_dialect, .commands = commands, .depth = depth};
  for (std::uint32_t index = 0; index < commands; ++index) {
    workload.steps.push_back({index % 2 == 0 ? Transfer::to_server : Transfer::to_client, 4096});
  }
  return world.store(workload, {}, {}, {.port = second_route_port, .client = client});
}

inline double delivered(const Talks& talks) {
  double count = 0;
  for (const Conversation* talk : talks) {
    if (!talk->servers.empty()) count += talk->server().received();
  }
  return count;
}

/// The messages a second that reach the server from each group, after a third as long to settle.
inline std::vector<double> rates_of(World& world, const std::vector<Talks>& groups,
                                    Duration duration) {
  world.run_for(duration / 3);
  std::vector<double> rates(groups.size());
  std::ranges::transform(groups, rates.begin(), delivered);
  world.run_for(duration);
  for (std::size_t index = 0; index < groups.size(); ++index) {
    rates[index] = (delivered(groups[index]) - rates[index]) / os::in_seconds(duration);
  }
  return rates;
}

inline void check_near(double measured, double expected, double tolerance = 0.05) {
  CAPTURE(measured, expected);
  CHECK(std::abs(measured / expected - 1) <= tolerance);
}

}  // namespace ibrelay::model
