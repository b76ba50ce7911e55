#include "control/routing/capacity.hpp"

#include <fmt/core.h>

#include <limits>

#include "control/routing/route_kind.hpp"

namespace ibrelay::control {

Cost cost_of(worker::Footprint footprint) {
  // These are estimates, since queues differ between devices and are rounded up to powers of two.
  constexpr std::uint64_t bytes_per_work_request = 384;
  constexpr std::uint64_t bytes_per_connection = std::uint64_t{32} << 10;
  const std::uint64_t queues =
      footprint.work_requests * bytes_per_work_request + bytes_per_connection;
  // Admission comes before the backend's device is known, so it assumes two registrations.
  return {footprint.buffer_bytes + queues, 2 * footprint.buffer_bytes + queues, 1};
}

Cost cost_per_client(const config::Route& route) { return kind_of(route).cost_per_client(route); }

Cost set_aside_for(const config::Route& route) {
  return cost_of_lease(kind_of(route).lease_sizes(route).set_aside);
}

bool uses_open_files(const config::Route& route) { return kind_of(route).uses_open_files(); }

std::uint64_t guaranteed_open_files(Cost limits, std::ptrdiff_t routes) {
  return limits.open_files / 2 / static_cast<std::uint64_t>(std::max<std::ptrdiff_t>(routes, 1));
}

Reserves::Reserves(const config::Config& config, Cost limits) : limits_(limits) {
  const std::ptrdiff_t with_files = std::ranges::count_if(config.routes, uses_open_files);
  open_files_each_ = guaranteed_open_files(limits, with_files);
  reserved_.open_files = open_files_each_ * static_cast<std::uint64_t>(with_files);
  for (const config::Route& route : config.routes) {
    reserved_.memory += route.memory_reserve.value_or(0);
  }
}

Cost Reserves::left_for(const config::Route& route) const {
  return left_for(route.memory_reserve.value_or(0), uses_open_files(route) ? open_files_each_ : 0);
}

Cost Reserves::left_for(std::uint64_t own_memory, std::uint64_t own_open_files) const {
  const auto less = [](std::uint64_t whole, std::uint64_t part) {
    return whole - std::min(whole, part);
  };
  Cost left = limits_;
  left.memory = less(left.memory, less(reserved_.memory, own_memory));
  left.open_files = less(left.open_files, less(reserved_.open_files, own_open_files));
  return left;
}

Cost limits_of(const config::Config& config, const os::Host& host) {
  constexpr std::uint64_t mappings_per_connection = 8;
  constexpr std::uint64_t mappings_of_the_program = 2000;
  const std::uint64_t mappings = host.mappings - std::min(host.mappings, mappings_of_the_program);
  // These files are kept for devices, workers, listeners and the admin socket's clients.
  const std::uint64_t files_of_the_program = 512 + config.routes.size();
  return {.memory = config.memory_limit.value_or(host.memory / 2),
          .locked = host.memlock.value_or(std::numeric_limits<std::uint64_t>::max()),
          .connections = mappings / mappings_per_connection,
          .open_files = host.open_files - std::min(host.open_files, files_of_the_program)};
}

Fit fit(const config::Route& route, Cost limits) {
  const Cost each = cost_per_client(route);
  const Cost aside = set_aside_for(route);
  limits.memory = std::min(limits.memory, route.memory_limit.value_or(limits.memory));
  limits.memory -= std::min(limits.memory, aside.memory);
  limits.locked -= std::min(limits.locked, aside.locked);
  Fit result{.clients = limits.memory / each.memory, .limited_by = "memory_limit"};
  const auto limit_to = [&result](std::uint64_t room, std::uint64_t need, std::string_view name) {
    if (need != 0 && room / need < result.clients)
      result = {.clients = room / need, .limited_by = name};
  };
  limit_to(limits.locked, each.locked, "memlock");
  limit_to(limits.connections, each.mapped_connections(), "vm.max_map_count");
  limit_to(limits.open_files, each.open_files, "nofile");
  if (route.max_connections) limit_to(*route.max_connections, each.connections, "max_connections");
  result.connections = result.clients * each.connections;
  return result;
}

std::string explain_shortage(const config::Config& config, const os::Host& host) {
  const Cost limits = limits_of(config, host);
  std::uint64_t reserved = 0;
  for (const config::Route& route : config.routes) reserved += route.memory_reserve.value_or(0);
  if (reserved > limits.memory) {
    return fmt::format(
        "the routes reserve {} bytes, and memory_limit is {} bytes; raise it, or lower a "
        "memory_reserve",
        reserved, limits.memory);
  }
  const Reserves reserves(config, limits);
  for (const config::Route& route : config.routes) {
    const Cost each = cost_per_client(route) + set_aside_for(route);
    const std::string_view smaller = kind_of(route).wording().memory_keys;
    if (each.locked > limits.locked) {
      return fmt::format(
          "route {} needs {} bytes of locked memory for one client, and the memlock limit is {} "
          "bytes; raise it (ulimit -l unlimited, or LimitMEMLOCK=infinity under systemd), or "
          "lower {}",
          route.name, each.locked, limits.locked, smaller);
    }
    if (each.memory > limits.memory) {
      return fmt::format(
          "route {} needs {} bytes for one client, and memory_limit is {} bytes; raise it{}{}",
          route.name, each.memory, limits.memory, smaller.empty() ? "" : ", or lower ", smaller);
    }
    if (route.memory_limit && each.memory > *route.memory_limit) {
      return fmt::format(
          "route {} needs {} bytes for one client, and its own memory_limit is {} bytes; raise it",
          route.name, each.memory, *route.memory_limit);
    }
    if (const std::uint64_t left = reserves.left_for(route).memory; each.memory > left) {
      return fmt::format(
          "route {} needs {} bytes for one client, and other routes leave it {} bytes; raise "
          "memory_limit, or lower their memory_reserve",
          route.name, each.memory, left);
    }
    if (each.open_files > limits.open_files) {
      return fmt::format(
          "route {} has no room under a limit of {} open files; raise it (ulimit -n, or "
          "LimitNOFILE= under systemd)",
          route.name, host.open_files);
    }
    if (const Fit room = fit(route, limits); room.clients == 0) {
      return fmt::format("route {} needs {} connections for one client; raise {}", route.name,
                         each.connections, room.limited_by);
    }
  }
  return {};
}

}  // namespace ibrelay::control
