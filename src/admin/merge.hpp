#pragma once

#include <vector>

#include "admin/service.hpp"

namespace ibrelay::admin {

/// One status from several engines'. The first is the current engine, whose settings and health
/// stand. Counts and memory are summed by route and backend name, and the lists are joined. A route
/// or backend that the current engine lacks is shown only while it has connections.
Json merge_status(std::vector<Json> statuses);

// No counter may fall. So what leaves an engine's status, or ends with the engine, stays in the
// sums.

/// Adds to an engine's status the counts of routes and backends that only its `earlier` one has.
void keep_removed(Json& status, const Json& earlier);
/// The counts alone of an engine that has ended, plus those left by `earlier` ones, if any.
Json counts_left_by(Json status, const Json* earlier = nullptr);

}  // namespace ibrelay::admin
