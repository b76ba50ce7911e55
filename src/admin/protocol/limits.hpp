#pragma once

#include <vector>

#include "admin/protocol/service.hpp"
#include "control/status/status.hpp"

// The JSON of runtime limits. A request and an entry of the status have the same fields. Bad input
// throws std::invalid_argument.
namespace ibrelay::admin {

/// Builds the request "limit" or "unlimit".
Json limit_request(std::string_view command, const control::RuntimeLimit& limit);
/// Reads the route and the clients alone, either of which may be left out, as "unlimit" allows.
control::RuntimeLimit scope_of(const Json& request);
/// Reads a whole limit, which must have clients and a rate.
control::RuntimeLimit limit_of(const Json& request);
/// Reads the `limited_clients` of a status, or of an engine's startup.
std::vector<control::RuntimeLimit> limits_in(const Json& status);

}  // namespace ibrelay::admin
