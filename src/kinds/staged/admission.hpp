#pragma once

#include "control/routing/admission.hpp"

namespace ibrelay::kinds::staged {

/// The room that one connection needs, and that its followers will.
control::Claim largest_claim(const config::Route& route);

/// The most staging that one connection leases. It is zero if min_staging_size covers all that it
/// needs.
std::uint64_t largest_lease(const config::Route& route);

/// Reserves spare places for followers beyond the guaranteed ones, and tells the leader's adapter
/// how many it got.
void add_spare_places(control::Admission& admission, const Address& client,
                      control::Ticket& ticket);

/// Takes a place in the group, which is released when the result is destroyed.
std::shared_ptr<control::Group> take_place_in(control::Group& group);

/// Has the adapter read a connect request, and gives a follower its place in its leader's group.
std::variant<control::Claim, control::Refusal> examine_request(const cm::Requested& request,
                                                               const control::Routes& routes,
                                                               control::Ticket& ticket);

}  // namespace ibrelay::kinds::staged
