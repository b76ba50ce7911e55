#include "control/session/rate_limits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "config/client_limits.hpp"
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
  std::map<std::string, Configured> next;
  for (const config::Route& route : routes) {
    if (route.rate_limits == config::RateLimits() && route.client_limits.empty()) continue;
    next[route.name] = {route.rate_limits, route.client_limits};
  }
  if (next == configured_) return false;
  configured_ = std::move(next);
  has_weights_ = std::ranges::any_of(
      configured_, [](const auto& entry) { return entry.second.first.weight.has_value(); });
  // Debts from the old rates must not delay traffic under the new ones.
  parts_.clear();
  return true;
}

ClientRate RateLimits::rate_of(const Route& route, const Address& client, std::string_view host,
                               config::ClientLimit::Rate config::ClientLimit::*rate,
                               std::optional<std::uint64_t> usual) const {
  const config::ClientLimit* limit = find_limit(route.runtime_limits, rate, client, host);
  const config::ClientLimit* on_all_routes = find_limit(runtime_limits, rate, client, host);
  const bool spans_routes =
      on_all_routes != nullptr &&
      (limit == nullptr || is_narrower(on_all_routes->clients, limit->clients));
  if (spans_routes) limit = on_all_routes;
  if (limit == nullptr) limit = find_limit(route.settings->client_limits, rate, client, host);
  if (limit == nullptr) return {usual};
  if (limit->*rate == config::ClientLimit::off) return {};
  return {limit->*rate, limit->clients.host, spans_routes};
}

ClientRates RateLimits::rates_of(const Route& route, const Address& client,
                                 std::string_view host) const {
  using config::ClientLimit;
  const config::RateLimits& usual = route.settings->rate_limits;
  return {rate_of(route, client, host, &ClientLimit::max_bandwidth, usual.max_bandwidth_per_client),
          rate_of(route, client, host, &ClientLimit::max_rate, usual.max_rate_per_client)};
}

bool RateLimits::paces(const Route& route, const ClientRates& rates) const {
  const config::RateLimits& whole = route.settings->rate_limits;
  return has_weights_ || whole.max_bandwidth || whole.max_rate || rates.bytes.per_second ||
         rates.messages.per_second;
}

void RateLimits::apply(const worker::Circuit& circuit, const Route& route, const Address& client,
                       const ClientRates& rates) {
  circuit.set_rate_classes([&](const worker::Worker& worker) {
    return paces(route, rates) ? class_for(circuit, worker, route, client, rates) : nullptr;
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

std::vector<RateLimit> RateLimits::shared_limits(const worker::Circuit& circuit, const Route& route,
                                                 const Address& client) {
  using enum RateLimit::Unit;
  using worker::Side;
  const config::RateLimits& configured = route.settings->rate_limits;
  std::vector<RateLimit> limits;
  const auto add = [&](const std::string& name, RateLimit limit) {
    if (limit.total_interval == 0) return;
    limit.among_clients = find<worker::FairShare>({&route, {}, "share of " + name});
    limit.client = find<worker::SharedBucket>({&route, client, "bucket of " + name});
    limits.push_back(std::move(limit));
  };
  const auto add_limit = [&](const char* name, RateLimit::Unit unit, auto whole) {
    add(name, {.unit = unit, .total_interval = interval_at(whole), .burst = burst_under_limit});
  };
  add_limit("bandwidth", bytes, configured.max_bandwidth);
  add_limit("rate", messages, configured.max_rate);
  if (!has_weights_) return limits;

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
  return limits;
}

std::shared_ptr<worker::RateClass> RateLimits::class_for(const worker::Circuit& circuit,
                                                         const worker::Worker& worker,
                                                         const Route& route, const Address& client,
                                                         const ClientRates& rates) {
  using worker::Side;
  std::vector<RateLimit> limits = shared_limits(circuit, route, client);
  std::string purpose =
      fmt::format("class on {} from {} to {}", fmt::ptr(&worker),
                  port_of(circuit.end(Side::client)), port_of(circuit.end(Side::server)));
  const auto add = [&](const char* name, RateLimit::Unit unit, const ClientRate& rate) {
    if (!rate.per_second) return;
    // The rate is part of the key, so that a changed limit starts without the old one's debt.
    const auto bucket = find<worker::SharedBucket>(
        {rate.spans_routes ? nullptr : &route, rate.host.empty() ? client : Address(),
         fmt::format("{} {} for {}", *rate.per_second, name, rate.host)});
    limits.push_back({.unit = unit,
                      .client_interval = interval_at(rate.per_second),
                      .client = bucket,
                      .burst = burst_under_limit});
    purpose += fmt::format(" with {}", fmt::ptr(bucket.get()));
  };
  add("bytes", RateLimit::Unit::bytes, rates.bytes);
  add("messages", RateLimit::Unit::messages, rates.messages);
  return find<worker::RateClass>({&route, client, purpose}, [&] {
    return std::make_shared<worker::RateClass>(std::move(limits));
  });
}

}  // namespace ibrelay::control
