#pragma once

#include <string>

#include "admin/views/ranking.hpp"

namespace ibrelay::admin {

/// Renders a tunnel's processes under their hosts, and those under their jobs. If they do not all
/// fit in the ranking's rows, jobs come before hosts, and hosts before processes.
std::string jobs_text(const Json& now, const Json& before, const Ranking& ranking);

}  // namespace ibrelay::admin
