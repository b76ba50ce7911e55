#pragma once

#include "control/routing/admission.hpp"

namespace ibrelay::kinds::staged {

/// The room that one connection needs, and that its followers will.
control::Claim largest_claim(const config::Route& route);

/// The place is given back when the result is destroyed.
std::shared_ptr<control::Group> take_place_in(control::Group& group);

/// Has the adapter read a connect request, and gives a follower its place in its leader's group.
std::variant<control::Claim, control::Refusal> examine_request(const cm::Requested& request,
                                                               const control::Routes& routes,
                                                               control::Ticket& ticket);

}  // namespace ibrelay::kinds::staged
