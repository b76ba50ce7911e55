#pragma once

#include "control/session/sessions.hpp"

// A server that calls a client back, as lockd does, dials the address under which it sees that
// client. With `callbacks_from`, the relay passes such a call on.
namespace ibrelay::kinds::sockets {

void check_callbacks(const config::Route& route, config::Problems& problems);

/// If `caller` is one of the route's servers and has dialled a client's own source address, returns
/// that client as a temporary backend. Otherwise it returns null.
std::shared_ptr<control::Backend> client_to_call(const control::Route& route,
                                                 const control::LegAddresses& caller);

/// Admits and begins a client's session or a callback. Returns whether it was admitted.
bool start_session(control::Services& services, const std::shared_ptr<control::Route>& route,
                   const control::LegAddresses& caller, const control::Sessions::Maker& make);

}  // namespace ibrelay::kinds::sockets
