#include "control/routing/admission.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ibrelay::control {
namespace {

constexpr std::size_t most_waiting_per_route = 4096;

bool is_within(const Address& client, const config::Subnet& subnet) {
  if (client.family() != subnet.address.family()) return false;
  const auto bytes = client.host_bytes();
  const auto prefix = subnet.address.host_bytes();
  for (unsigned bit = 0; bit < subnet.prefix_length; ++bit) {
    if (((bytes[bit / 8] ^ prefix[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

bool is_allowed(const Address& client, const config::Route& route) {
  const auto matches = [&](const config::Subnet& subnet) { return is_within(client, subnet); };
  return std::ranges::none_of(route.deny, matches) &&
         (route.allow.empty() || std::ranges::any_of(route.allow, matches));
}

}  // namespace

cm::PrivateData refusal_data(const config::Route& route) {
  return route.adapter != nullptr ? cm::PrivateData(route.adapter->refusal) : cm::PrivateData();
}

Reservation::Reservation(Cost& used, std::shared_ptr<Route> route, const Address& client, Cost cost)
    : used_(used), route_(std::move(route)), client_(client), cost_(cost) {
  used_ = used_ + cost_;
  route_->admitted += cost_.connections;
  route_->admitted_by_client[client_] += cost_.connections;
}

Reservation::~Reservation() {
  used_ = used_ - cost_;
  route_->admitted -= cost_.connections;
  const auto count = route_->admitted_by_client.find(client_);
  count->second -= cost_.connections;
  if (count->second == 0) route_->admitted_by_client.erase(count);
}

Group::Group(std::shared_ptr<Route> route, const Address& client)
    : settings(route->settings),
      route_(std::move(route)),
      listing_(route_->groups.emplace(client, this)) {}

Group::~Group() { route_->groups.erase(listing_); }

void Group::disband() {
  if (places_taken != 0) return;
  places = 0;
  reservation.reset();
}

std::variant<Ticket, Refusal> Admission::admit(const std::shared_ptr<Route>& route,
                                               const cm::Requested& request, os::TimePoint now) {
  const config::Route& settings = *route->settings;
  const Address client = request.peer.with_port(0);
  if (!is_allowed(client, settings)) return Refusal{{Reason::denied}, refusal_data(settings)};

  Ticket ticket{.route = route, .settings = route->settings, .private_data = request.data};
  Cost own = cost_per_client(settings);
  Cost followers;
  if (settings.adapter != nullptr) {
    open_adapter(ticket, request);
    // A follower's place was reserved with its leader, and refusing it would fail them all.
    const bool joined = ticket.opening.follower && join_group(ticket, request);
    const protocols::Opening& opening = ticket.opening;
    if (!opening.adapter) {
      return Refusal{{Reason::protocol_error, opening.fault}, cm::PrivateData(opening.rejection)};
    }
    if (joined) return ticket;
    const protocols::Demand demand = settings.adapter->demand(settings.staging);
    own = cost_of(opening.shape);
    if (!opening.follower) followers = cost_of(demand.follower) * demand.followers;
  }

  std::optional<Ending> obstacle = check_policy(*route, now);
  if (!obstacle) obstacle = check_room(*route, client, own + followers);
  if (obstacle) return Refusal{*obstacle, refusal_data(settings)};

  ticket.reservation = std::make_unique<Reservation>(used_, route, client, own);
  if (followers.connections != 0) {
    ticket.led_group = std::make_shared<Group>(route, client);
    ticket.led_group->places = static_cast<std::uint32_t>(followers.connections);
    ticket.led_group->reservation = std::make_unique<Reservation>(used_, route, client, followers);
  }
  return ticket;
}

std::variant<Ticket, Refusal> Admission::admit_bridge(const std::shared_ptr<Route>& route) {
  const Cost cost = cost_per_client(*route->settings);
  if (const std::optional<Ending> obstacle = check_room(*route, {}, cost))
    return Refusal{*obstacle};
  return Ticket{route, route->settings,
                std::make_unique<Reservation>(used_, route, Address(), cost)};
}

void Admission::open_adapter(Ticket& ticket, const cm::Requested& request) const {
  const protocols::Surroundings surroundings{
      ticket.settings->staging, request.local,
      std::make_shared<const std::vector<protocols::Mapping>>(routes_.mappings_for(*ticket.route))};
  ticket.private_data = request.data;
  ticket.opening = ticket.settings->adapter->open(surroundings, ticket.private_data.bytes());
}

bool Admission::join_group(Ticket& ticket, const cm::Requested& request) const {
  // Without a name, the newest is the one still making its connections.
  Group* chosen = nullptr;
  const std::optional<std::uint32_t> name = ticket.opening.group;
  const auto [first, last] = ticket.route->groups.equal_range(request.peer.with_port(0));
  for (auto listing = first; listing != last; ++listing) {
    Group& group = *listing->second;
    const bool has_room = group.backend && group.places_taken < group.places;
    if (!has_room || (name && group.name && name != group.name)) continue;
    const bool found_by_name = name && chosen != nullptr && chosen->name == name;
    if (!found_by_name) chosen = &group;
  }
  if (chosen == nullptr) return false;

  if (chosen->settings != ticket.settings) {
    // A reload has come between them, and the client acts on what it was told before.
    ticket.settings = chosen->settings;
    open_adapter(ticket, request);
  }
  ++chosen->places_taken;
  ticket.joined_group = {
      chosen, [keep = chosen->shared_from_this()](Group* group) { --group->places_taken; }};
  return true;
}

std::optional<Ending> Admission::check_policy(Route& route, os::TimePoint now) const {
  if (draining || route.draining) return Ending{Reason::draining};
  if (route.waiting.size() >= most_waiting_per_route) return Ending{Reason::too_many_pending};
  const std::optional<std::uint32_t> rate = route.settings->max_connect_rate;
  if (rate && !route.connect_rate.take(now, *rate, *rate)) return Ending{Reason::max_connect_rate};
  return std::nullopt;
}

std::optional<Ending> Admission::check_room(const Route& route, const Address& client,
                                            Cost cost) const {
  const config::Route& settings = *route.settings;
  const auto exceeds = [&cost](std::uint64_t count, std::optional<std::uint32_t> limit) {
    return limit && count + cost.connections > *limit;
  };
  const auto own = route.admitted_by_client.find(client);
  if (exceeds(own != route.admitted_by_client.end() ? own->second : 0,
              settings.max_connections_per_client)) {
    return Ending{Reason::max_connections_per_client};
  }
  if (exceeds(route.admitted, settings.max_connections)) return Ending{Reason::max_connections};

  const Cost total = used_ + cost;
  if (total.memory + memory_held_elsewhere > limits_.memory) {
    return Ending{Reason::memory_limit,
                  fmt::format("it needs {} bytes, and {} of {} are in use; raise memory_limit",
                              cost.memory, used_.memory + memory_held_elsewhere, limits_.memory)};
  }
  if (total.locked > limits_.locked) {
    return Ending{Reason::memlock,
                  fmt::format("it needs {} bytes locked, and {} of {} are in use; raise the "
                              "memlock limit (ulimit -l, or LimitMEMLOCK= under systemd)",
                              cost.locked, used_.locked, limits_.locked)};
  }
  if (total.connections > limits_.connections) {
    return Ending{Reason::out_of_resources, "no room for its mappings; raise vm.max_map_count"};
  }
  return std::nullopt;
}

}  // namespace ibrelay::control
