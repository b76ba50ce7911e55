#include <regex>

#include "admin/views/jobs_text.hpp"
#include "admin/views/status_text.hpp"
#include "sample_status.hpp"
#include "support/catch.hpp"

namespace ibrelay::admin {
namespace {

Json jobs_after(std::uint64_t seconds) {
  control::Status status = samples::with_jobs(samples::status_after(seconds));
  status.connections[0].job = "4711";
  return samples::as_served(to_status_json(status, true));
}

/// The table with each run of spaces made one.
std::string jobs_table(const Ranking& ranking) {
  return std::regex_replace(jobs_text(jobs_after(2), jobs_after(1), ranking), std::regex(" +"),
                            " ");
}

}  // namespace

TEST_CASE("a tunnel's traffic is summed by job, host and process, busiest first") {
  CHECK_THAT(jobs_table({}), ContainsSubstring("4711 3 6 24.0 kb/s 0 b/s 0 draining\n"
                                               " node1 2 4 16.0 kb/s 0 b/s 0\n"
                                               " solver[10] 2 8.0 kb/s 0 b/s 0\n"
                                               " solver[11] 2 8.0 kb/s 0 b/s 0\n"
                                               " node2 1 2 8.0 kb/s 0 b/s 0 draining\n"
                                               " solver[10] 2 8.0 kb/s 0 b/s 0 draining\n"
                                               "idle 1 0 0 b/s 0 b/s 0\n"
                                               " 192.0.2.9 1 0"));
}

TEST_CASE("where rows are short, every job is shown before any process") {
  CHECK_THAT(jobs_table({.max_rows = 4}), ContainsSubstring("idle") && ContainsSubstring("node2") &&
                                              !ContainsSubstring("solver") &&
                                              ContainsSubstring("and 5 more"));
  CHECK_THAT(jobs_table({.filter = "node2"}),
             ContainsSubstring("4711 1 2 ") && !ContainsSubstring("idle"));
}

TEST_CASE("status lists a tunnel's QPs only when asked for all, and says whom a drain waits for") {
  const auto text = [](std::size_t most) {
    return to_status_text(jobs_after(2), jobs_after(1), most);
  };
  CHECK_THAT(text(20),
             !ContainsSubstring("192.0.2.2:40000") && ContainsSubstring("the drain is waiting"));
  CHECK_THAT(text(SIZE_MAX), ContainsSubstring("192.0.2.2:40000"));
}

}  // namespace ibrelay::admin
