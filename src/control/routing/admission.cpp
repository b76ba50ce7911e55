#include "control/routing/admission.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/os/assert.hpp"
#include "config/addresses.hpp"
#include "config/placement.hpp"

namespace ibrelay::control {
namespace {

constexpr std::size_t most_waiting_per_route = 4096;

}  // namespace

std::optional<CloseReason> denial_of(const Address& client, const config::Route& route) {
  if (std::optional<std::string> rule = config::why_denied(client, route)) {
    return CloseReason{Reason::denied, std::move(*rule)};
  }
  if (has_placement(route) && backend_for(client, route) == nullptr) {
    return CloseReason{Reason::denied, "no backend lists it; add it to one backend's clients"};
  }
  return std::nullopt;
}

std::variant<Claim, Refusal> RouteKind::examine(const cm::Requested& /*request*/,
                                                const Routes& /*routes*/, Ticket& ticket) const {
  return Claim{.own = cost_per_client(*ticket.settings)};
}

Reservation::Reservation(Claims& claims, std::shared_ptr<Route> route, const Address& client,
                         Cost cost)
    : claims_(claims), route_(std::move(route)), client_(client), cost_(cost) {
  route_->memory.used = route_->memory.used + cost_;
  claims_.recount(*route_);
  if (cost_.connections == 0) return;
  route_->admitted += cost_.connections;
  route_->admitted_by_client[client_] += cost_.connections;
}

Reservation::~Reservation() { reduce_to({}); }

void Reservation::reduce_to(Cost kept) {
  IBRELAY_ASSERT(kept.memory <= cost_.memory && kept.locked <= cost_.locked);
  IBRELAY_ASSERT(cost_.memory <= route_->memory.used.memory &&
                 cost_.connections <= route_->admitted);
  kept.connections = 0;
  const Cost returned = std::exchange(cost_, kept) - kept;
  route_->memory.used = route_->memory.used - returned;
  if (route_->memory.used.memory == 0) route_->memory.largest_lease = 0;
  claims_.recount(*route_);
  if (returned.connections == 0) return;
  route_->admitted -= returned.connections;
  const auto count = route_->admitted_by_client.find(client_);
  count->second -= returned.connections;
  if (count->second == 0) route_->admitted_by_client.erase(count);
}

Group::Group(std::shared_ptr<Route> route, const Address& client)
    : settings(route->settings),
      route_(std::move(route)),
      listing_(route_->groups.emplace(client, this)) {}

Group::~Group() { route_->groups.erase(listing_); }

void Group::release_if_unused() {
  if (places_taken != 0) return;
  places = 0;
  reservation.reset();
  spare_places.clear();
}

void Group::keep_spare_places(std::uint32_t count) {
  for (; spare_places.size() > count && places > places_taken; --places) spare_places.pop_back();
}

std::variant<Ticket, Refusal> Admission::admit(const std::shared_ptr<Route>& route,
                                               const cm::Requested& request, os::TimePoint now) {
  const config::Route& settings = *route->settings;
  const Address client = request.peer.with_port(0);
  const RouteKind& kind = kind_of(settings);
  const auto refuse = [&](CloseReason why) {
    const cm::PrivateData data = kind.explain_refusal(settings, request, why);
    return Refusal{std::move(why), data};
  };
  if (request.is_misdirected) {
    return refuse(
        {Reason::denied, fmt::format("it came through another port or partition than that of {}",
                                     request.local.host())});
  }
  if (const std::optional<CloseReason> denial = denial_of(client, settings)) return refuse(*denial);

  Ticket ticket{.route = route, .settings = route->settings, .private_data = request.data};
  const std::variant<Claim, Refusal> verdict = kind.examine(request, routes_, ticket);
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) return *refusal;
  // A follower's place was reserved when its leader was admitted. Rejecting it would fail the whole
  // group.
  if (ticket.joined_group) return ticket;

  const auto& claim = std::get<Claim>(verdict);
  if (const auto refusal = check_all(*route, client, claim, now)) return refuse(*refusal);

  ticket.reservation = std::make_unique<Reservation>(claims_, route, client, claim.own);
  route->memory.largest_lease =
      std::max(route->memory.largest_lease, kind.lease_sizes(settings).set_aside);
  claims_.recount(*route);
  if (claim.followers.connections != 0) {
    ticket.led_group = std::make_shared<Group>(route, client);
    ticket.led_group->leader = request.leg.connection;
    ticket.led_group->places = static_cast<std::uint32_t>(claim.followers.connections);
    ticket.led_group->reservation =
        std::make_unique<Reservation>(claims_, route, client, claim.followers);
  }
  return ticket;
}

std::variant<Ticket, Refusal> Admission::admit_standing(const std::shared_ptr<Route>& route) {
  const Cost cost = cost_per_client(*route->settings);
  if (const std::optional<CloseReason> refusal = check_room(*route, {}, cost)) {
    return Refusal{*refusal};
  }
  return Ticket{route, route->settings,
                std::make_unique<Reservation>(claims_, route, Address(), cost)};
}

std::variant<Ticket, Refusal> Admission::admit_unrequested(const std::shared_ptr<Route>& route,
                                                           const Address& client,
                                                           const Claim& claim, os::TimePoint now) {
  if (const auto refusal = check_all(*route, client, claim, now)) return Refusal{*refusal};
  return Ticket{route, route->settings,
                std::make_unique<Reservation>(claims_, route, client, claim.own)};
}

std::vector<std::unique_ptr<Reservation>> Admission::reserve_spare(
    const std::shared_ptr<Route>& route, const Address& client, Cost each, std::uint64_t most) {
  std::vector<std::unique_ptr<Reservation>> places(std::min(most, budget().spare(*route, each)));
  for (auto& place : places) place = std::make_unique<Reservation>(claims_, route, client, each);
  return places;
}

std::unique_ptr<Reservation> Admission::reserve_lease(const std::shared_ptr<Route>& route,
                                                      std::uint64_t bytes) {
  return std::make_unique<Reservation>(claims_, route, Address(), cost_of_lease(bytes));
}

bool Admission::is_drained(const Route& route, const Address& client) const {
  const auto has_client = [&](const config::Subnet& each) { return is_within(client, each); };
  return draining || route.draining || std::ranges::any_of(drained_clients, has_client) ||
         std::ranges::any_of(route.drained_clients, has_client);
}

bool Admission::is_standing_route_drained(const Route& route) const {
  return draining || route.draining || route.backends.front()->draining;
}

std::optional<CloseReason> Admission::check_all(Route& route, const Address& client,
                                                const Claim& claim, os::TimePoint now) const {
  if (claim.during_drain == DuringDrain::refused && is_drained(route, client)) {
    return CloseReason{Reason::draining};
  }
  if (route.waiting.size() >= most_waiting_per_route) return CloseReason{Reason::too_many_pending};
  if (std::optional<CloseReason> refusal = check_room(route, client, claim.own + claim.followers))
    return refusal;
  // The rate comes last, so that a client refused for another reason uses up none of it.
  const std::optional<std::uint32_t> rate = route.settings->max_connect_rate;
  if (rate && !route.connect_rate.take(client, *rate, now))
    return CloseReason{Reason::max_connect_rate};
  return std::nullopt;
}

std::optional<CloseReason> Admission::check_room(const Route& route, const Address& client,
                                                 Cost cost) const {
  const config::Route& settings = *route.settings;
  const auto exceeds = [&cost](std::uint64_t count, std::optional<std::uint32_t> limit) {
    return limit && count + cost.connections > *limit;
  };
  const auto own = route.admitted_by_client.find(client);
  if (exceeds(own != route.admitted_by_client.end() ? own->second : 0,
              settings.max_connections_per_client)) {
    return CloseReason{Reason::max_connections_per_client};
  }
  if (exceeds(route.admitted, settings.max_connections))
    return CloseReason{Reason::max_connections};
  return check_memory(route, cost);
}

std::optional<CloseReason> Admission::check_memory(const Route& route, Cost cost) const {
  const std::uint64_t largest_lease =
      kind_of(*route.settings).lease_sizes(*route.settings).set_aside;
  const Budget left = budget();
  if (auto refusal = left.check_room(route, cost, largest_lease)) return refusal;
  if (cost.open_files > left.open_files_for(route)) {
    return CloseReason{Reason::out_of_resources,
                       "no room for its sockets; raise the limit on open files (ulimit -n, or "
                       "LimitNOFILE= under systemd)"};
  }
  const Cost total = used() + cost;
  if (total.mapped_connections() > limits_.connections) {
    return CloseReason{Reason::out_of_resources,
                       "no room for its mappings; raise vm.max_map_count"};
  }
  return std::nullopt;
}

}  // namespace ibrelay::control
