#include "control/routing/backend.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "config/placement.hpp"
#include "control/routing/route_kind.hpp"

namespace ibrelay::control {
namespace {

constexpr os::Duration shortest_back_off = std::chrono::seconds(1);
constexpr os::Duration longest_back_off = std::chrono::seconds(30);

/// Rendezvous hashing: every relay ranks backends alike for a client, and adding or removing one
/// moves only that backend's clients. Changing this function would move them all.
std::uint64_t rank_for(const Address& client, const Backend& backend) {
  std::uint64_t hash = 0xcbf29ce484222325;
  const auto mix = [&hash](std::uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  };
  for (const std::uint8_t byte : client.host_bytes()) mix(byte);
  const config::Backend& settings = backend.settings;
  const std::string& name = settings.ranked_as.empty() ? settings.name : settings.ranked_as;
  for (const char letter : name) mix(static_cast<unsigned char>(letter));
  mix(0);
  return hash;
}

/// Returns the index of the backend for this turn of a weighted round robin. In each round, every
/// backend that has weight left gets one turn.
std::size_t place_in_rotation(std::span<const std::shared_ptr<Backend>> tier, std::uint64_t turn) {
  std::uint64_t total = 0;
  for (const auto& backend : tier) total += backend->settings.weight;
  turn %= std::max<std::uint64_t>(total, 1);
  for (std::uint32_t round = 0;; ++round) {
    for (std::size_t place = 0; place < tier.size(); ++place) {
      if (tier[place]->settings.weight > round && turn-- == 0) return place;
    }
  }
}

void order_by_policy(std::span<std::shared_ptr<Backend>> tier, config::Balance balance,
                     const Address& client, std::uint64_t turn) {
  if (balance == config::Balance::client_address) {
    // Ranks become exponential draws, so each backend comes first in proportion to its weight.
    // Among equal weights, that keeps the order of the ranks.
    std::ranges::sort(tier, {}, [&](const auto& backend) {
      const std::uint64_t rank = rank_for(client, *backend);
      const double draw = -std::log1p(-std::ldexp(static_cast<double>(rank >> 11), -53));
      return std::pair(draw / backend->settings.weight, rank);
    });
    return;
  }
  std::rotate(tier.begin(),
              tier.begin() + static_cast<std::ptrdiff_t>(place_in_rotation(tier, turn)),
              tier.end());
  if (balance == config::Balance::least_connections) {
    std::ranges::stable_sort(tier, {}, [](const auto& backend) {
      return static_cast<double>(backend->connections) / backend->settings.weight;
    });
  }
}

}  // namespace

bool Backend::configure(const config::Backend& new_settings) {
  const config::Backend old = std::exchange(settings, new_settings);
  if (old.source != settings.source || old.endpoint != settings.endpoint) {
    path = {};
    found_source = {};
  }
  if (old.endpoint == settings.endpoint) return false;
  addresses.clear();
  if (settings.endpoint.address) addresses.push_back(*settings.endpoint.address);
  looked_up = !addresses.empty();
  health_ = Health::unknown;
  back_off_ = {};
  retry_at_ = trial_ends_ = os::at_once;
  last_failure_.clear();
  return true;
}

void Backend::note_path(const PortName& port) {
  if (!path.failure.empty()) retry_at_ = os::at_once;
  path = {.port = port, .is_stale = false};
}

void Backend::note_attempt(os::TimePoint deadline) {
  if (back_off_ != os::Duration::zero()) trial_ends_ = deadline;
}

bool Backend::note_failure(std::string why, os::TimePoint now) {
  ++failures_;
  streak_ = 0;
  last_failure_ = std::move(why);
  path.is_stale = true;
  const bool was_up = std::exchange(health_, Health::down) != Health::down;
  // Connects that fail together count as one failure, and double the back-off only once.
  if (was_up || now >= failed_at_ + back_off_) {
    back_off_ = std::clamp(2 * back_off_, shortest_back_off, longest_back_off);
    failed_at_ = now;
  }
  retry_at_ = now + back_off_;
  return was_up;
}

bool Backend::note_check(const std::string& failure, os::TimePoint now) {
  const bool passed = failure.empty();
  if (!passed) last_failure_ = failure;
  if (health_ == (passed ? Health::up : Health::down)) {
    streak_ = 0;
    return false;
  }
  const config::Check check = settings.check.value_or(config::Check());
  // While the health is unknown, a single check decides it.
  if (health_ != Health::unknown && ++streak_ < (passed ? check.rise : check.fall)) return false;
  return passed ? come_up() : note_failure(failure, now);
}

bool Backend::note_answer() {
  // A server can accept connections and serve nothing, so only checks undo what a check found.
  if (is_checked() && health_ != Health::unknown) return false;
  return come_up();
}

void Backend::inherit_health(Health health, std::string last_failure, os::TimePoint now) {
  health_ = health;
  last_failure_ = std::move(last_failure);
  if (health != Health::down) return;
  back_off_ = shortest_back_off;
  failed_at_ = now;
  retry_at_ = now + back_off_;
}

bool Backend::come_up() {
  streak_ = 0;
  retry_at_ = trial_ends_ = os::at_once;
  back_off_ = {};
  return std::exchange(health_, Health::up) == Health::down;
}

std::string Backend::unusable_reason() const {
  if (draining) return "is drained";
  if (addresses.empty()) return "has a name that has not been resolved";
  if (!path.failure.empty()) return "cannot be reached: " + path.failure;
  return health_ == Health::down ? "is down: " + last_failure_ : "";
}

Address Backend::source() const {
  return settings.source ? settings.source->address.value_or(Address()) : found_source;
}

BackendStatus Backend::status() const {
  return {settings.name,   settings.endpoint.to_string(),
          settings.backup, draining,
          health_,         last_failure_,
          connections,     accepted,
          failures_,       removed};
}

protocols::Affinity affinity_of(const config::Route& route) {
  if (route.clustered) return protocols::Affinity::preferred;
  return route.is_tied ? protocols::Affinity::strict : kind_of(route).affinity(route);
}

Backends choose_backends(const Backends& all, const config::Route& route, const Address& client,
                         const Backend* sticky, std::uint64_t turn, os::TimePoint now) {
  using protocols::Affinity;
  const Affinity affinity = affinity_of(route);
  const config::Balance balance =
      affinity == Affinity::none ? route.balance : config::Balance::client_address;

  // Strict affinity ignores health: the client's state is on one server, up or down.
  const auto tier_of = [&](const std::shared_ptr<Backend>& backend) {
    const bool any_will_do = affinity != Affinity::strict;
    return std::tuple(any_will_do && backend->draining, any_will_do && !backend->is_available(now),
                      backend.get() != sticky, backend->settings.backup);
  };
  Backends chosen = all;
  if (has_placement(route)) {
    const config::Backend* own = backend_for(client, route);
    std::erase_if(chosen, [own](const auto& backend) {
      return own == nullptr || backend->settings.name != own->name;
    });
  }
  std::ranges::stable_sort(chosen, {}, tier_of);
  for (auto first = chosen.begin(); first != chosen.end();) {
    const auto last = std::ranges::upper_bound(first, chosen.end(), tier_of(*first), {}, tier_of);
    order_by_policy({first, last}, balance, client, turn);
    first = last;
  }
  if (affinity == Affinity::strict && !chosen.empty()) chosen.resize(1);
  std::erase_if(chosen, [](const auto& backend) { return backend->draining; });
  return chosen;
}

}  // namespace ibrelay::control
