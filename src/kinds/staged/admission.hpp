#pragma once

#include "control/routing/admission.hpp"

namespace ibrelay::kinds::staged {

/// The room that one connection needs, and that its followers will.
control::Claim largest_claim(const config::Route& route);

/// The most staging that one connection borrows. Zero if each has all of its own.
std::uint64_t largest_loan(const config::Route& route);

/// Reserves room for more followers than a leader is sure of, and tells its adapter how many.
void add_spare_places(control::Admission& admission, const Address& client,
                      control::Ticket& ticket);

/// The place is given back when the result is destroyed.
std::shared_ptr<control::Group> take_place_in(control::Group& group);

/// Has the adapter read a connect request, and gives a follower its place in its leader's group.
std::variant<control::Claim, control::Refusal> examine_request(const cm::Requested& request,
                                                               const control::Routes& routes,
                                                               control::Ticket& ticket);

}  // namespace ibrelay::kinds::staged
