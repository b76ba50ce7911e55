#include <algorithm>

#include "admin/views/status_text.hpp"
#include "cli/watch.hpp"

namespace ibrelay::cli {
namespace {

int run_top(const admin::Client& relay, const Arguments& arguments) {
  using Subject = admin::Ranking::Subject;
  const admin::Ranking wanted = read_ranking(arguments);
  const auto render = [&wanted](const admin::Json& now, const admin::Json& before) {
    // The lines that hold no rows: the headline, and each table's blank line, heading and "and N
    // more".
    constexpr std::size_t other_lines = 11;
    const std::size_t screen = screen_rows();
    const std::size_t rows = screen == 0 ? 40 : std::max(screen, other_lines + 4) - other_lines;
    const std::array<admin::Ranking, 3> rankings{
        {{Subject::route, wanted.order, wanted.filter, rows / 4},
         {Subject::backend, wanted.order, wanted.filter, rows / 4},
         {Subject::client, wanted.order, wanted.filter, rows / 2}}};
    return admin::to_ranking_text(now, before, rankings);
  };
  return show_status(relay, /*with_connections=*/false, /*repeats=*/true, render);
}

}  // namespace

Command top_command() {
  return remote_command({.name = "top",
                         .summary = "Show the busiest routes, backends and clients, every second",
                         .examples = {"ibrelay top", "ibrelay top --sort messages --filter disks"},
                         .options = ranking_options()},
                        run_top);
}

}  // namespace ibrelay::cli
