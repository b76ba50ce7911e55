#include "config/source_rules.hpp"

#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

std::string route_with_sources(const std::string& sources) {
  return "routes:\n  - {listen: '192.0.2.1:1', to: '198.51.100.2:2', source: [" + sources + "]}\n";
}

Address host_at(std::string_view text) {
  return Address::from_numeric(text, 0).value_or(Address());
}

}  // namespace

TEST_CASE("the narrowest rule gives a client its source, whatever their order") {
  const Config config = accepted(route_with_sources(
      "{clients: 10.1.0.0/16, address: 198.51.100.10}, 198.51.100.1, "
      "{clients: 10.1.6.0/23, address: 198.19.8.0/23}, {clients: 10.1.7.9, address: 198.51.100.9}, "
      "{clients: '2001:db8::/120', address: 198.18.0.0/24}"));
  const Route& route = config.routes.at(0);
  const auto source_of = [&](std::string_view client) {
    const std::optional<Address> source = mapped_source(route, host_at(client).with_port(5));
    return source ? source->host() : "none";
  };
  CHECK(source_of("10.1.0.1") == "198.51.100.10");
  CHECK(source_of("10.1.6.0") == "198.19.8.0");
  CHECK(source_of("10.1.7.255") == "198.19.9.255");
  CHECK(source_of("10.1.7.9") == "198.51.100.9");
  CHECK(source_of("2001:db8::7") == "198.18.0.7");
  CHECK(source_of("10.2.0.1") == "none");
  CHECK(route.backends.at(0).source.value_or(Endpoint()).host == "198.51.100.1");
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("rules can be given as flags") {
  const Config config =
      read(read_source("", {{"--listen", "192.0.2.1:1"},
                            {"--to", "198.51.100.2:2"},
                            {"--source", "{clients: 10.1.0.0/16, address: 198.51.100.10}"},
                            {"--source", "198.51.100.1"}}));
  CHECK(config == accepted(route_with_sources(
                      "{clients: 10.1.0.0/16, address: 198.51.100.10}, 198.51.100.1")));
}

TEST_CASE("a rule's mistakes are named") {
  const auto [sources, complaint] = GENERATE(table<std::string, std::string>({
      {"", "has no value"},
      {"198.51.100.1, 198.51.100.3", "two addresses for every client"},
      {"{clients: 10.0.0.0/24}", "address: missing"},
      {"{client: 10.0.0.0/24, address: 198.51.100.1}", "did you mean clients"},
      {"{clients: 10.0.0.0/24, address: 198.51.100.0/25}", "differ in size"},
      {"{clients: 10.0.0.0/8, address: 11.0.0.0/8}", "over 65,536"},
      {"{clients: 10.0.0.1, address: 198.51.100.1}, {clients: 10.0.0.1/32, address: 198.51.100.3}",
       "already has a rule"},
      {"{clients: 10.0.0.1, address: '2001:db8::1'}", "same address family"},
      {"{clients: 10.0.0.1, address: 0.0.0.0}", "not the address of an RDMA port"},
  }));
  CHECK_THAT(refusal(route_with_sources(sources)), ContainsSubstring(complaint));
}

TEST_CASE("the addresses of a range that a machine lacks are listed briefly") {
  const Config config =
      accepted(route_with_sources("{clients: 10.0.0.0/29, address: 198.51.100.8/29}"));
  const std::vector own{host_at("198.51.100.9"), host_at("198.51.100.16")};
  CHECK(list_briefly(missing_addresses(config.routes.at(0).source_rules.at(0), own)) ==
        "198.51.100.8, 198.51.100.10, 198.51.100.11, 198.51.100.12 and 3 more");
}

}  // namespace ibrelay::config::testing
