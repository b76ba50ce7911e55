#include "control/session/rate_limits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "control/ports/devices.hpp"
#include "control/routing/route.hpp"

namespace ibrelay::control {
namespace {

using worker::RateLimit;

/// A limit allows a burst, to make up for a worker that wakes late. A full port has no room for
/// one.
constexpr os::Duration burst_under_limit = std::chrono::milliseconds(20);
constexpr os::Duration burst_when_full = std::chrono::microseconds(200);
/// Headers take some of a port's rate, and a port must have room to keep its queue short.
constexpr double usable_part_of_port = 0.9;

double interval_at(std::optional<std::uint64_t> per_second) {
  return per_second ? 1e9 / static_cast<double>(*per_second) : 0;
}

/// The nanoseconds that a byte takes on this port, or zero if the port does not tell its rate.
double byte_interval_on(const worker::End& end) {
  // active_width and active_speed each have one bit set, whose position indexes these tables.
  constexpr std::array lanes{1, 4, 8, 12, 2};
  constexpr std::array gigabits{2.0, 4.0, 8.0, 10.0, 13.6, 25.0, 50.0, 100.0};
  ibv_port_attr port{};
  if (ibv_query_port(end.device->context.get(), end.init.attributes.port_num, &port) != 0) return 0;
  const auto width = static_cast<std::size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(port.active_speed));
  if (width >= lanes.size() || speed >= gigabits.size()) return 0;
  return 8 / (lanes[width] * gigabits[speed] * usable_part_of_port);
}

std::string port_of(const worker::End& end) {
  return PortName{end.device->name, end.init.attributes.port_num}.to_string();
}

/// One direction of a port.
struct PortShare : worker::FairShare {
  explicit PortShare(const worker::End& end) : interval(byte_interval_on(end)) {}
  double interval;
};

}  // namespace

bool RateLimits::configure(const std::vector<config::Route>& routes) {
  std::map<std::string, config::RateLimits> next;
  for (const config::Route& route : routes) {
    if (route.rate_limits != config::RateLimits()) next[route.name] = route.rate_limits;
  }
  if (next == configured_) return false;
  configured_ = std::move(next);
  has_weights_ = std::ranges::any_of(
      configured_, [](const auto& entry) { return entry.second.weight.has_value(); });
  // Debts from the old rates must not delay traffic under the new ones.
  parts_.clear();
  return true;
}

bool RateLimits::paces(const Route& route) const {
  return has_weights_ || route.settings->rate_limits != config::RateLimits();
}

void RateLimits::apply(const worker::Circuit& circuit, const Route& route, const Address& client) {
  circuit.set_rate_classes([&](const worker::Worker& worker) {
    return paces(route) ? class_for(circuit, worker, route, client) : nullptr;
  });
  if (parts_.size() <= prune_at_) return;
  std::erase_if(parts_, [](const auto& entry) { return entry.second.expired(); });
  prune_at_ = 2 * parts_.size();
}

template <typename Part, typename Make>
std::shared_ptr<Part> RateLimits::find(const Key& key, Make make) {
  std::weak_ptr<void>& entry = parts_[key];
  std::shared_ptr<Part> part = std::static_pointer_cast<Part>(entry.lock());
  if (!part) entry = part = make();
  return part;
}

template <typename Part>
std::shared_ptr<Part> RateLimits::find(const Key& key) {
  return find<Part>(key, [] { return std::make_shared<Part>(); });
}

std::shared_ptr<worker::RateClass> RateLimits::class_for(const worker::Circuit& circuit,
                                                         const worker::Worker& worker,
                                                         const Route& route,
                                                         const Address& client) {
  using enum RateLimit::Unit;
  using worker::Side;
  const config::RateLimits& configured = route.settings->rate_limits;
  std::vector<RateLimit> limits;
  const auto add = [&](const std::string& name, RateLimit limit) {
    if (limit.total_interval == 0 && limit.client_interval == 0) return;
    limit.among_clients = find<worker::FairShare>({&route, {}, "share of " + name});
    limit.client = find<worker::SharedBucket>({&route, client, "bucket of " + name});
    limits.push_back(std::move(limit));
  };
  const auto add_limit = [&](const char* name, RateLimit::Unit unit, auto whole, auto each) {
    add(name, {.unit = unit,
               .total_interval = interval_at(whole),
               .client_interval = interval_at(each),
               .burst = burst_under_limit});
  };
  add_limit("bandwidth", bytes, configured.max_bandwidth, configured.max_bandwidth_per_client);
  add_limit("rate", messages, configured.max_rate, configured.max_rate_per_client);

  if (has_weights_) {
    const auto weight = static_cast<double>(configured.weight.value_or(1));
    for (const Side from : worker::both_sides) {
      for (const Side side : worker::both_sides) {
        const worker::End& end = circuit.end(side);
        const std::string name = port_of(end) + (side == from ? " in" : " out");
        const auto share =
            find<PortShare>({nullptr, {}, name}, [&] { return std::make_shared<PortShare>(end); });
        // With both legs on one port, the bytes from both sides are taken from the same buckets.
        add(name, {.unit = from == Side::client ? bytes_from_client : bytes_from_server,
                   .total_interval = share->interval,
                   .among_routes = share,
                   .weight = weight,
                   .burst = burst_when_full});
      }
    }
  }

  const std::string place =
      fmt::format("class on {} from {} to {}", fmt::ptr(&worker),
                  port_of(circuit.end(Side::client)), port_of(circuit.end(Side::server)));
  return find<worker::RateClass>({&route, client, place}, [&] {
    return std::make_shared<worker::RateClass>(std::move(limits));
  });
}

}  // namespace ibrelay::control
