#include <algorithm>

#include <nlohmann/json.hpp>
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
    constexpr std::size_t other_lines = 14;
    const std::size_t screen = screen_rows();
    const std::size_t rows = screen == 0 ? 40 : std::max(screen, other_lines + 4) - other_lines;
    const std::size_t job_rows = now.value("processes", admin::Json()).empty() ? 0 : rows / 2;
    const std::size_t rest = rows - job_rows;
    const std::array<admin::Ranking, 4> rankings{
        {{Subject::route, wanted.order, wanted.filter, std::max<std::size_t>(rest / 4, 1)},
         {Subject::backend, wanted.order, wanted.filter, std::max<std::size_t>(rest / 4, 1)},
         {Subject::client, wanted.order, wanted.filter, rest / 2},
         {Subject::job, wanted.order, wanted.filter, job_rows}}};
    return admin::to_ranking_text(now, before, rankings);
  };
  return show_status(relay, /*with_connections=*/false, /*repeats=*/true, render);
}

}  // namespace

Command top_command() {
  return remote_command(
      {.name = "top",
       .summary = "Show the busiest routes, backends, clients and jobs, every second",
       .examples = {"ibrelay top", "ibrelay top --sort messages --filter disks"},
       .options = ranking_options()},
      run_top);
}

}  // namespace ibrelay::cli
