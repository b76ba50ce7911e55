#pragma once

#include <vector>

#include "admin/service.hpp"

namespace ibrelay::admin {

/// One status from several engines'. The first is the current engine, whose settings and health
/// stand. Counts and memory are summed by route and backend name, and the lists are joined.
Json merge_status(const std::vector<Json>& statuses);

/// What to go on merging of an engine that has ended, so that no counter falls: its counts alone.
Json counts_left_by(Json status);

}  // namespace ibrelay::admin
