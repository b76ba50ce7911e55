#include "config/client_limits.hpp"

#include "config/addresses.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

std::string nvme_limiting(const std::string& entries) {
  return route_with({"protocol: nvme-of", "allow: 192.0.2.0/24", "client_limits: " + entries});
}

ClientSelector in_subnet(std::string_view text) { return {parse_subnet(text)}; }

TEST_CASE("limits for single clients are read, and printed so that they read back") {
  const Config config =
      accepted(nvme_limiting("[{clients: 192.0.2.7, max_bandwidth: 1Gbit}, {host: nqn.a, "
                             "max_bandwidth: off, max_rate: 9}]"));
  CHECK(config.routes[0].client_limits ==
        std::vector<ClientLimit>{{in_subnet("192.0.2.7/32"), 125'000'000, {}},
                                 {{.host = "nqn.a"}, ClientLimit::off, 9}});
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("a mistake in a client's limit is named") {
  for (const auto& [entries, part] : std::vector<std::pair<std::string, std::string>>{
           {"{max_rate: 1}", "either clients or host"},
           {"{host: '', max_rate: 1}", "either clients or host"},
           {"{clients: 192.0.2.7, host: nqn.a, max_rate: 1}", "either clients or host"},
           {"{clients: 192.0.2.7}", "192.0.2.7/32 has no limit"},
           {"{client: 192.0.2.7, max_rate: 1}", "did you mean clients?"},
           {"{host: 192.0.2.0/24, max_rate: 1}", "is an address, and not a host's NQN"},
           {"{host: 'nqn.a, nqn.b', max_rate: 1}", "is not an NQN"},
           {"{host: nqn.a, max_rate: 0}", "from 1 to 1000000000, or off"},
           {"{host: nqn.a, max_rate: 10Gbit}", "is a bandwidth"},
           {"{host: nqn.a, max_bandwidth: 10G}", "10GiB for bytes, or 10Gbit for bits"},
           {"[{host: nqn.a, max_rate: 1}, {host: nqn.a, max_rate: 2}]", "already has an entry"},
           {"192.0.2.7", "here a key is clients, host, max_bandwidth or max_rate"},
       }) {
    CHECK_THAT(refusal(nvme_limiting(entries)),
               StartsWith("relay.yaml:6: ") && ContainsSubstring(part) && !ContainsSubstring("\n"));
  }
  CHECK_THAT(refusal(route_with({"client_limits: {host: nqn.a, max_rate: 1}"})),
             ContainsSubstring("protocol messages have no NQN"));
}

TEST_CASE("a subnet selects exactly its own addresses, whatever its prefix length") {
  const auto selects_address = [](std::string_view subnet, std::string_view address) {
    return selects(in_subnet(subnet), Address::from_numeric(address, 7).value(), "");
  };
  CHECK(selects_address("0.0.0.0/0", "255.1.2.3"));
  CHECK(selects_address("192.0.2.64/26", "192.0.2.127"));
  CHECK(selects_address("2001:db8::1", "2001:db8::1"));
  CHECK_FALSE(selects_address("192.0.2.64/26", "192.0.2.128"));
  CHECK_FALSE(selects_address("192.0.2.64/26", "192.0.3.64"));
  CHECK_FALSE(selects_address("192.0.2.6/31", "192.0.2.5"));
  CHECK_FALSE(selects_address("2001:db8::1", "2001:db8::"));
  CHECK_FALSE(selects_address("::/0", "192.0.2.1"));
}

TEST_CASE("a limit is added to, and is cleared with those that are narrower") {
  std::vector<ClientLimit> limits;
  set_limit(limits, {in_subnet("192.0.2.7"), 2048, {}});
  set_limit(limits, {in_subnet("192.0.2.7"), {}, 5});
  set_limit(limits, {in_subnet("192.0.0.0/16"), {}, 6});
  set_limit(limits, {{.host = "nqn.a"}, {}, 7});
  CHECK(limits.at(0) == ClientLimit{in_subnet("192.0.2.7"), 2048, 5});
  CHECK_FALSE(clear_limits(limits, {.host = "nqn.b"}));
  CHECK(clear_limits(limits, in_subnet("192.0.2.0/24")));
  CHECK(limits.size() == 2);
  CHECK(clear_limits(limits, {}));
  CHECK(limits.empty());

  while (limits.size() < max_client_limits) {
    limits.push_back({{.host = std::to_string(limits.size())}, {}, 1});
  }
  CHECK_THROWS_WITH(set_limit(limits, {{.host = "new"}, {}, 1}), ContainsSubstring("clear some"));
  set_limit(limits, {{.host = "0"}, {}, 2});
  CHECK(limits.front().max_rate == 2);
}

}  // namespace
}  // namespace ibrelay::config::testing
