#include "kinds/staged/admission.hpp"

#include <set>

#include "kinds/staged/settings.hpp"
#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::kinds::staged {
namespace {

using control::Group;
using control::Ticket;

control::Cost cost_of_shape(const protocols::Shape& shape, const Settings& settings) {
  return control::cost_of(worker::StagedCircuit::footprint(shape, settings.min_staging_size));
}

/// Returns all the subsystems that the route's backends list, sorted and without repeats.
std::vector<std::string> subsystems_of(const config::Route& route) {
  std::set<std::string> all;
  for (const config::Backend& backend : route.backends) {
    all.insert(backend.subsystems.begin(), backend.subsystems.end());
  }
  return {all.begin(), all.end()};
}

void open_adapter(const cm::Requested& request, const control::Routes& routes, Ticket& ticket) {
  const Settings& settings = settings_of(*ticket.settings);
  const protocols::AdapterContext context{settings.limits,
                                          request.local,
                                          routes.mappings_for(ticket.settings->protocol),
                                          settings.access,
                                          subsystems_of(*ticket.settings),
                                          control::mappings_of(*ticket.route)};
  ticket.private_data = request.data;
  ticket.opening = settings.adapter->open(context, ticket.private_data.bytes());
}

/// The client's newest group with this name, or else its newest of all, which is the one still
/// making its connections. Null if none has room.
Group* find_group(const control::Route& route, const Address& client,
                  std::optional<std::uint32_t> name) {
  Group* chosen = nullptr;
  const auto [first, last] = route.groups.equal_range(client);
  for (auto listing = first; listing != last; ++listing) {
    Group& group = *listing->second;
    const bool has_room = group.backend && group.places_taken < group.places;
    if (!has_room || (name && group.name && name != group.name)) continue;
    const bool found_by_name = name && chosen != nullptr && chosen->name == name;
    if (!found_by_name || group.name == name) chosen = &group;
  }
  return chosen;
}

void join_group(const cm::Requested& request, const control::Routes& routes, Ticket& ticket) {
  Group* group = find_group(*ticket.route, request.peer.with_port(0), ticket.opening.group);
  if (group == nullptr) return;
  if (group->settings != ticket.settings) {
    // A reload has changed the settings since the leader connected. The client still acts on the
    // limits that it was told then, so its followers use the old settings.
    ticket.settings = group->settings;
    open_adapter(request, routes, ticket);
  }
  ticket.joined_group = take_place_in(*group);
}

}  // namespace

std::shared_ptr<Group> take_place_in(Group& group) {
  ++group.places_taken;
  return {&group, [keep = group.shared_from_this()](Group* left) { --left->places_taken; }};
}

control::Claim largest_claim(const config::Route& route) {
  const Settings& settings = settings_of(route);
  const protocols::Demand demand = settings.adapter->demand(settings.limits);
  return {cost_of_shape(demand.first, settings),
          cost_of_shape(demand.follower, settings) * demand.followers};
}

std::uint64_t largest_lease(const config::Route& route) {
  const Settings& settings = settings_of(route);
  const protocols::Demand demand = settings.adapter->demand(settings.limits);
  const std::uint64_t most = std::max(demand.first.staging_size, demand.follower.staging_size);
  return most > settings.min_staging_size ? os::round_up(most, os::page_size) : 0;
}

void add_spare_places(control::Admission& admission, const Address& client, Ticket& ticket) {
  const config::Route& route = *ticket.settings;
  // A route with a limit on connections gets no spare places, since the operator chose that limit
  // for controllers of a known size.
  if (!ticket.led_group || route.max_connections || route.max_connections_per_client) return;
  const Settings& settings = settings_of(route);
  const protocols::Demand demand = settings.adapter->demand(settings.limits);
  Group& group = *ticket.led_group;
  group.spare_places = admission.reserve_spare(
      ticket.route, client, cost_of_shape(demand.follower, settings), demand.spare_followers);
  const auto count = static_cast<std::uint32_t>(group.spare_places.size());
  group.places += count;
  ticket.opening.adapter->allow_spare_followers(count);
}

std::variant<control::Claim, control::Refusal> examine_request(const cm::Requested& request,
                                                               const control::Routes& routes,
                                                               Ticket& ticket) {
  open_adapter(request, routes, ticket);
  if (ticket.opening.follower) join_group(request, routes, ticket);
  const protocols::OpenResult& opening = ticket.opening;
  if (!opening.adapter) {
    return control::Refusal{{control::Reason::protocol_error, opening.fault},
                            cm::PrivateData(opening.rejection)};
  }
  return control::Claim{
      cost_of_shape(opening.shape, settings_of(*ticket.settings)),
      opening.follower ? control::Cost() : largest_claim(*ticket.settings).followers};
}

}  // namespace ibrelay::kinds::staged
