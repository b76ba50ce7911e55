#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "admin/ranking.hpp"
#include "admin/service.hpp"

namespace ibrelay::admin {

/// The status for a terminal, with rates since `before`. Where there are more connections than
/// `most_connections`, it lists those that are held up and then the busiest.
std::string to_status_text(const Json& now, const Json& before, std::size_t most_connections);

/// Only the tables of storage commands.
std::string to_storage_status_text(const Json& now, const Json& before, std::size_t most_clients);

/// The headline, and a table for each ranking.
std::string to_ranking_text(const Json& now, const Json& before, std::span<const Ranking> rankings);

/// The JSON over several lines.
std::string to_indented(const Json& value);

}  // namespace ibrelay::admin
