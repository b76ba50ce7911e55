#include "admin/protocol/limits.hpp"

#include "admin/views/status_text.hpp"
#include "config/addresses.hpp"
#include "sample_status.hpp"
#include "support/catch.hpp"

namespace ibrelay::admin {
namespace {

std::vector<control::RuntimeLimit> sample_limits() {
  return {{{{config::parse_subnet("192.0.2.0/28")}, 125'000'000, {}}, ""},
          {{{.host = "nqn.a"}, config::ClientLimit::off, 500}, "disks"}};
}

TEST_CASE("a runtime limit is the same in a request and in the status") {
  control::Status status = samples::status_after(1);
  status.limited_clients = sample_limits();
  const Json json = to_status_json(status, false);
  CHECK(json.at("limited_clients") == Json::parse(R"([
      {"client": "192.0.2.0/28", "host": "", "route": "", "max_bandwidth": 125000000},
      {"client": "", "host": "nqn.a", "route": "disks", "max_bandwidth": 0, "max_rate": 500}])"));
  CHECK(limits_in(json) == sample_limits());
  for (const control::RuntimeLimit& limit : sample_limits()) {
    CHECK(limit_of(limit_request("limit", limit)) == limit);
  }
}

TEST_CASE("the text lists the runtime limits, and gives each connection's") {
  control::Status status = samples::status_after(1);
  status.limited_clients = sample_limits();
  status.connections[0].max_bandwidth = 125'000'000;
  const Json json = samples::as_served(to_status_json(status, true));
  CHECK_THAT(to_status_text(json, json, 20),
             ContainsSubstring("LIMITED CLIENT  ROUTE  MAX BANDWIDTH  MAX RATE\n"
                               "192.0.2.0/28    (all)          1Gbit\n"
                               "nqn.a           disks            off       500\n") &&
                 ContainsSubstring("CLIENT LIMIT") && ContainsSubstring("  1.0 Gb/s"));
}

TEST_CASE("a request for a limit that cannot be is refused") {
  const std::string request = GENERATE(
      R"({"max_rate": 1})", R"({"host": "nqn.a"})", R"({"client": "nqn.a", "max_rate": 1})",
      R"({"client": "192.0.2.1", "host": "nqn.a", "max_rate": 1})",
      R"({"host": "nqn.a", "max_rate": -1})", R"({"host": "nqn.a", "max_rate": 1.5})",
      R"({"host": "nqn.a", "max_rate": 1000000001})",
      R"({"host": "nqn.a", "max_bandwidth": 1023})");
  CAPTURE(request);
  CHECK_THROWS_AS(limit_of(Json::parse(request)), std::invalid_argument);
}

}  // namespace
}  // namespace ibrelay::admin
