#pragma once

#include <functional>

#include "admin/views/ranking.hpp"
#include "cli/remote.hpp"

// What `status` and `top` share.
namespace ibrelay::cli {

using Render = std::function<std::string(const admin::Json& now, const admin::Json& before)>;

/// Shows the rates between two samples: once, or every second until the output is closed.
int show_status(const admin::Client& relay, bool with_connections, bool repeats,
                const Render& render);

/// The rows of the terminal, or zero if the output is not one.
std::size_t screen_rows();

std::vector<Option> ranking_options();
/// Reads the options of ranking_options(), and --by if it was given.
admin::Ranking read_ranking(const Arguments& arguments);

}  // namespace ibrelay::cli
