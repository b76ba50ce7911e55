#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

TEST_CASE("limits and weights are read, and printed so that they read back") {
  const std::string protocol = GENERATE("messages", "nfs");
  const Config config = accepted(
      route_with({"protocol: " + protocol, "allow: 192.0.2.0/24", "source: 198.51.100.1",
                  "max_bandwidth: 5GiB", "max_rate: 100_000", "max_bandwidth_per_client: 1MiB",
                  "max_rate_per_client: off", "weight: 3"}));
  CHECK(config.routes[0].rate_limits == RateLimits{5ULL << 30, 100'000, 1 << 20, {}, 3});
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("a limit of nothing is refused") {
  CHECK_THAT(refusal(route_with({"max_bandwidth: 0"})), ContainsSubstring("from 1KiB to"));
  CHECK_THAT(refusal(route_with({"max_rate: 0"})), ContainsSubstring("from 1 to"));
  CHECK_THAT(refusal(route_with({"weight: 101"})), ContainsSubstring("from 1 to 100"));
}

TEST_CASE("a protocol that cannot enforce a limit refuses it") {
  const std::string protocol = GENERATE("datagrams", "tcp", "udp");
  for (const std::string key : {"max_bandwidth", "max_rate", "max_bandwidth_per_client",
                                "max_rate_per_client", "client_limits", "weight"}) {
    const std::string complaint = ": means nothing for protocol " + protocol;
    CHECK_THAT(refusal(route_with({"protocol: " + protocol, key + ": 100"})),
               ContainsSubstring(key + complaint));
  }
}

}  // namespace
}  // namespace ibrelay::config::testing
