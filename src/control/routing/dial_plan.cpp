#include "control/routing/dial_plan.hpp"

#include <fmt/core.h>

namespace ibrelay::control {
namespace {

/// The backend of the client's newest open connection, on a route that prefers to keep it there.
const Backend* sticky_backend(const Route& route, const Address& client) {
  if (affinity_of(*route.settings) != protocols::Affinity::preferred) return nullptr;
  const Backend* sticky = nullptr;
  os::TimePoint newest = os::at_once;
  for (const std::shared_ptr<Backend>& backend : route.backends) {
    const auto listed = backend->clients.find(client);
    if (listed != backend->clients.end() && listed->second.last_connect >= newest) {
      newest = listed->second.last_connect;
      sticky = backend.get();
    } else if (sticky == nullptr && backend->inherited_clients.contains(client)) {
      sticky = backend.get();
    }
  }
  return sticky;
}

Backends those_offering(std::string_view subsystem, Backends backends) {
  std::erase_if(backends, [subsystem](const auto& backend) {
    const std::vector<std::string>& listed = backend->settings.subsystems;
    return !subsystem.empty() && !listed.empty() && std::ranges::count(listed, subsystem) == 0;
  });
  return backends;
}

}  // namespace

DialPlan::DialPlan(const Ticket& ticket, const Address& client, const SourceChoice& source,
                   os::TimePoint now, std::string_view subsystem) {
  if (const std::shared_ptr<Group>& group = ticket.joined_group) {
    if (group->backend) targets_.push_back({group->backend, group->backend_address});
    return;
  }
  Route& route = *ticket.route;
  Backends backends = choose_backends(those_offering(subsystem, route.backends), *route.settings,
                                      client, sticky_backend(route, client), route.turn++, now);
  all_draining = backends.empty();
  // A follower without a group has its leader in an older engine. Only the leader's server knows
  // it, so there is no failover.
  if (ticket.opening.follower && !backends.empty()) backends.resize(1);

  for (const std::shared_ptr<Backend>& backend : backends) {
    awaits_names |= !backend->looked_up;
    const int family = source.mapped().value_or(backend->source()).family();
    std::vector<Address> addresses = backend->addresses;
    std::ranges::stable_sort(
        addresses, {}, [&](const Address& each) { return each != backend->last_good_address; });
    for (const Address& address : addresses) {
      if (family == AF_UNSPEC || family == address.family()) targets_.push_back({backend, address});
    }
  }
}

DialPlan::Target DialPlan::take() {
  Target target = std::move(targets_.front());
  targets_.pop_front();
  return target;
}

void DialPlan::note_unreachable(const Address& address, std::string_view why) {
  note_failure({Reason::backend_unreachable, fmt::format("{}: {}", address.to_string(), why)});
}

os::TimePoint DialPlan::attempt_deadline(os::TimePoint now, os::TimePoint deadline,
                                         os::Duration resend_interval) const {
  constexpr auto time_to_answer = std::chrono::milliseconds(500);
  const auto others = static_cast<std::int64_t>(targets_.size());
  const os::TimePoint equal_share = now + (deadline - now) / (others + 1);
  if (resend_interval == os::Duration::zero()) return equal_share;
  const os::TimePoint after_resend = now + resend_interval + time_to_answer;
  const bool fits = after_resend + others * 2 * time_to_answer <= deadline;
  return fits ? std::max(equal_share, after_resend) : equal_share;
}

CloseReason DialPlan::failure() const {
  if (last_failure_) return *last_failure_;
  if (!empty()) return relay_was_busy();
  return {Reason::backend_unreachable, awaits_names
                                           ? "no backend's name resolved within connect_timeout"
                                           : "no backend has a usable address"};
}

CloseReason relay_was_busy() {
  return {Reason::connect_timeout, "the relay was busy setting up other connections"};
}

}  // namespace ibrelay::control
