#include "kinds/tunnel/relay/settings.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

constexpr std::string_view both_ends = "between: [192.0.2.1, 198.51.100.1]";
constexpr std::string_view both_subnets = "allow: [192.0.2.0/24, 198.51.100.0/24]";

std::string keyless_tunnel_with(std::initializer_list<std::string_view> keys) {
  std::string yaml = "routes:\n  - protocol: tunnel\n";
  for (const std::string_view key : keys) yaml += "    " + std::string(key) + '\n';
  return yaml;
}

/// A tunnel whose key file holds `secret`.
std::string tunnel_with(std::initializer_list<std::string_view> keys,
                        const std::string& secret = "0123456789abcdef") {
  return keyless_tunnel_with(keys) + "    key_file: " + key_file_with(secret) + '\n';
}

std::string tunnel_keyed(const std::string& secret) {
  return tunnel_with({both_ends, both_subnets}, secret);
}

}  // namespace

TEST_CASE("a tunnel listens on both its addresses, and sorts its subnets between them") {
  using worker::Side;
  const Route route = accepted(tunnel_with({"between: [10.1.0.1, '10.2.0.1:9']",
                                            "allow: [10.1.0.0/24, 10.1.7.0/24, 10.2.0.0/16]"}))
                          .routes.at(0);
  CHECK(route.listen_endpoints().front().to_string() == "10.1.0.1:7470");
  CHECK(route.listen_endpoints().back().to_string() == "10.2.0.1:9");
  CHECK(kinds::tunnel::fabric_of(route.allow[1], route) == Side::client);
  CHECK(kinds::tunnel::fabric_of(route.allow[2], route) == Side::server);
}

TEST_CASE("a tunnel's mistakes are named") {
  const auto check = [](std::initializer_list<std::string_view> keys, const std::string& part) {
    CHECK_THAT(refusal(tunnel_with(keys)), ContainsSubstring(part));
  };
  check({both_ends}, "allow: missing");
  check({both_subnets}, "between: missing");
  check({"between: 192.0.2.1", both_subnets}, "needs two different addresses");
  check({"between: [192.0.2.1, 192.0.2.1]", both_subnets}, "needs two different addresses");
  check({"between: [0.0.0.0, 192.0.2.1]", both_subnets}, "is not one port's IP address");
  check({both_ends, "allow: 0.0.0.0/0"}, "give each fabric's IP subnets apart");
  check({both_ends, "allow: 192.0.2.0/24"}, "no subnet on the fabric of 198.51.100.1");
  check({both_ends, both_subnets, "to: 198.51.100.2:1"}, "to: means nothing for protocol tunnel");
  check({both_ends, both_subnets, "balance: round-robin"}, "means nothing for protocol tunnel");
  CHECK_THAT(refusal(keyless_tunnel_with({both_ends, both_subnets, "key_file: absent.key"})),
             ContainsSubstring("absent.key cannot be read"));
  CHECK_THAT(refusal(keyless_tunnel_with({both_ends, both_subnets})),
             ContainsSubstring("ibrelay keygen /etc/ibrelay/tunnel.key") &&
                 Catch::Matchers::EndsWith(":\n    key_file: /etc/ibrelay/tunnel.key"));
  CHECK_THAT(refusal(route_with({std::string(both_ends)})),
             ContainsSubstring("use protocol tunnel"));
  CHECK_THAT(refusal(tunnel_with({both_ends, both_subnets}) +
                     "  - {listen: '198.51.100.1:7470', to: 'a:1'}"),
             ContainsSubstring("clashes with 198.51.100.1:7470"));
}

TEST_CASE("a key is the same however an editor saved it, and must be long enough") {
  const auto key_in = [](const std::string& bytes) {
    return kinds::tunnel::settings_of(accepted(tunnel_keyed(bytes)).routes.at(0)).keys.at(0).key;
  };
  const std::string key = "0123456789abcdef";
  CHECK(key_in(key + '\n') == wire::Key(key));
  CHECK(key_in("\xef\xbb\xbf " + key + " \r\n\r\n") == wire::Key(key));
  CHECK_THAT(refusal(tunnel_keyed("short          \n\n")),
             ContainsSubstring("from 16 to 4096 bytes"));
  CHECK_THAT(refusal(tunnel_keyed(std::string(4097, 'x'))),
             ContainsSubstring("from 16 to 4096 bytes"));
}

}  // namespace ibrelay::config::testing
