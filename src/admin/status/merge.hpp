#pragma once

#include <vector>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// Merges the statuses of several engines, each field as its FieldType says. The first status is
/// the current engine's. A route or backend that the current engine lacks is shown only while it
/// has connections. A field that only a newer engine declares keeps the current engine's value.
Json merge_status(std::vector<Json> statuses);

// A merged counter must never fall. The two functions below preserve the counters that would
// otherwise leave the sum, when a route or backend is removed or an engine ends.

/// Adds to an engine's status the counters of routes and backends that only its `earlier` one has.
void keep_removed(Json& status, const Json& earlier);
/// Reduces the last status of an engine that has ended to its counters. `earlier` is this
/// function's result for the engines that ended before it, and is added.
Json final_counters(Json status, const Json* earlier = nullptr);

}  // namespace ibrelay::admin
