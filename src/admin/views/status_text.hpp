#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "admin/protocol/service.hpp"
#include "admin/views/ranking.hpp"

namespace ibrelay::admin {

/// Renders the status for a terminal, with rates since `before`. If there are more connections than
/// `max_connections`, it prefers those with a slow side, and then the busiest.
std::string to_status_text(const Json& now, const Json& before, std::size_t max_connections);

/// Renders the headline and the tables of storage commands.
std::string to_storage_status_text(const Json& now, const Json& before, std::size_t max_clients);

/// Renders the headline and a table for each ranking.
std::string to_ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings);

/// Serialises JSON with indentation.
std::string to_indented(const Json& value);

}  // namespace ibrelay::admin
