#pragma once

#include "config/key.hpp"

// The keys `allow` and `deny`, which say who may connect to a route.
namespace ibrelay::config {

/// Requires `allow`, for a route whose servers cannot tell the relay's clients apart. `node` is the
/// route's map.
void check_has_allow(const Node& node, const Route& route, Problems& problems);

/// Names the rule of `deny` or `allow` that keeps this client out, if one does.
std::optional<std::string> why_denied(const Address& client, const Route& route);
bool is_allowed(const Address& client, const Route& route);

}  // namespace ibrelay::config
