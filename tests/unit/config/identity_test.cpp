// The keys that say who a server takes each client for, and which server that is.

#include <fmt/core.h>
#include <fmt/format.h>
#include <bitset>
#include <random>
#include "config/addresses.hpp"
#include "config/allow.hpp"
#include "config/subnets.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

const std::string allow = "allow: 192.0.2.0/26";
const std::string one_source = "source: 198.51.100.1";
const std::string own_sources = "source: [{clients: 192.0.2.0/26, address: 198.51.100.64/26}]";

std::string nfs_route(const std::string& listen, const std::string& keys,
                      const std::string& to = "198.51.100.2") {
  return "- {protocol: nfs, listen: '" + listen + "', to: " + to + ", " + keys + "}\n";
}

std::string nfs_refusal(const std::string& keys, const std::string& to = "198.51.100.2") {
  return refusal("routes:\n" + nfs_route("192.0.2.1", keys, to));
}

TEST_CASE("storage and socket routes need allow, and are told the line to add") {
  const std::string protocol = GENERATE("nvme-of", "nfs", "iser", "tcp", "udp");
  CHECK_THAT(refusal(route_with({"protocol: " + protocol, one_source})),
             ContainsSubstring("relay.yaml:2: allow: missing") &&
                 EndsWith("add to this route:\n    allow: 192.0.2.0/24"));
  CHECK(refusal(route_with({"protocol: " + protocol, one_source, allow})) == "accepted");
  const Source flags{.flags = {{"--protocol", protocol},
                               {"--listen", "192.0.2.1:9"},
                               {"--to", "198.51.100.2:9"},
                               {"--source", "198.51.100.1"}}};
  CHECK_THAT(complaint_of([&] { read(flags); }), EndsWith("add --allow 192.0.2.0/24"));
}

TEST_CASE("an NFS route leaves no allowed client's source to the routing table") {
  CHECK_THAT(nfs_refusal(allow), ContainsSubstring("source: missing") &&
                                     ContainsSubstring("add to this route:\n    source: "));
  const std::string half = "source: [{clients: 192.0.2.0/27, address: 198.51.100.9}";
  for (const std::string& source : {std::string("source: auto"), half + "]"}) {
    CHECK_THAT(nfs_refusal(fmt::format("{}, {}", allow, source)),
               ContainsSubstring("to the routing table"));
  }
  for (const std::string& source :
       {one_source, own_sources, half + ", 198.51.100.1]", half + "], deny: 192.0.2.32/27",
        half + ", {clients: 192.0.2.32/27, address: 198.51.100.10}]"}) {
    CHECK(nfs_refusal(fmt::format("{}, {}", allow, source)) == "accepted");
  }
  CHECK(nfs_refusal(allow, "{address: 198.51.100.2, source: 198.51.100.1}") == "accepted");
}

TEST_CASE("subnets cover another exactly when they have each of its addresses") {
  std::mt19937 random(GENERATE(range(1U, 200U)));
  std::vector<Subnet> parts(random() % 12);
  std::bitset<16> held;
  for (Subnet& part : parts) {
    const unsigned size = 1U << random() % 4;
    const unsigned first = static_cast<unsigned>(random() % 16) / size * size;
    part = parse_subnet(fmt::format("192.0.2.{}/{}", first, 32 - std::countr_zero(size)));
    for (unsigned host = first; host < first + size; ++host) held.set(host);
  }
  CHECK(covers(parts, parse_subnet("192.0.2.0/28")) == held.all());
}

TEST_CASE("one NFS server knows a client by one address, and an address as one client") {
  const auto both = [](const std::string& keys) {
    return refusal("routes:\n" +
                   nfs_route("192.0.2.1", "nfs3: true, " + allow + ", " + own_sources) +
                   nfs_route("192.0.2.9", "nfs3: true, " + keys));
  };
  CHECK(both(allow + ", " + own_sources) == "accepted");
  CHECK(both("allow: 192.0.2.64/26, " + one_source) == "accepted");
  CHECK_THAT(both("allow: 192.0.2.5, " + one_source),
             ContainsSubstring("client 192.0.2.5 to this server as 198.51.100.1 and as "
                               "198.51.100.69"));
  CHECK_THAT(both("allow: 192.0.2.64/26, source: [{clients: 192.0.2.64/26, address: "
                  "198.51.100.64/26}]"),
             ContainsSubstring("would share their locks"));
}

TEST_CASE("among many NFS routes, only those that share a client and a server must agree") {
  const auto with = [](const std::string& keys, const std::string& to = "198.51.100.2") {
    std::string text = "routes:\n";
    for (unsigned tenant = 1; tenant <= 50; ++tenant) {
      text += nfs_route(fmt::format("192.0.2.{}", tenant),
                        fmt::format("allow: 10.{0}.0.0/16, source: 198.51.100.1{0:02}", tenant));
    }
    return refusal(text + nfs_route("192.0.2.99", keys, to));
  };
  CHECK(with("allow: [10.51.0.0/16, '2001:db8::/64'], " + one_source) == "accepted");
  CHECK(with("allow: 10.7.3.0/24, source: 198.51.100.107") == "accepted");
  CHECK(with("allow: 10.0.0.0/8, " + one_source, "198.51.100.3") == "accepted");
  CHECK(with("allow: 10.50.0.0/15, deny: 10.50.0.0/16, " + one_source) == "accepted");
  CHECK_THAT(with("allow: 10.7.3.0/24, " + one_source),
             ContainsSubstring("relay.yaml:52: ") && ContainsSubstring("client 10.7.3.0 "));
  const std::string wider = with("allow: 10.0.0.0/8, " + one_source);
  CHECK_THAT(wider, ContainsSubstring("relay.yaml:52: ") && ContainsSubstring("client 10.1.0.0 "));
  CHECK_THAT(wider, !ContainsSubstring("10.2.0.0"));
}

TEST_CASE("storage routes with several backends say which clients each one serves") {
  const std::string protocol = GENERATE("nfs", "iser");
  const auto with = [&](const std::string& to, const std::string& keys = "") {
    return fmt::format("routes:\n- {{protocol: {}, listen: 192.0.2.1, {}, {}, to: [{}]{}}}\n",
                       protocol, allow, one_source, to, keys);
  };
  CHECK_THAT(refusal(with("a, b")), ContainsSubstring("relay.yaml:2: to: has several backends"));
  CHECK(refusal(with("a, b", ", clustered: true")) == "accepted");
  const std::string first = "{address: a, clients: 192.0.2.0/26}, ";
  const Config placed = accepted(with(first + "{address: b, clients: []}"));
  CHECK(accepted(to_yaml(placed)) == placed);
  CHECK_THAT(refusal(with(first + "b")), ContainsSubstring("lists no clients"));
  CHECK_THAT(refusal(with(first + "{address: b, clients: 192.0.2.0/26}")),
             ContainsSubstring("both list 192.0.2.0/26"));
  CHECK_THAT(refusal(with(first + "{address: b, clients: []}", ", clustered: true")),
             ContainsSubstring("does not go with clustered"));
}

TEST_CASE("nfs3 adds the side channels, which are not printed as routes of their own") {
  const std::string keys = "name: home, nfs3: true, " + allow + ", " + own_sources;
  const Config config = accepted("routes:\n" + nfs_route("192.0.2.1", keys));
  std::vector<std::string> routes;
  for (const Route& route : config.routes) {
    routes.push_back(route.name + ' ' + route.listen.to_string());
    CHECK(route.allow == config.routes[0].allow);
    CHECK(route.source_rules == config.routes[0].source_rules);
  }
  CHECK(routes ==
        std::vector<std::string>{"home 192.0.2.1:20049", "home/rpcbind/tcp 0.0.0.0:111",
                                 "home/mountd/tcp 0.0.0.0:20048", "home/lockd/tcp 0.0.0.0:4045",
                                 "home/statd/tcp 0.0.0.0:32765", "home/rpcbind/udp 0.0.0.0:111",
                                 "home/mountd/udp 0.0.0.0:20048", "home/lockd/udp 0.0.0.0:4045",
                                 "home/statd/udp 0.0.0.0:32765"});
  CHECK(accepted(to_yaml(config)) == config);

  CHECK_THAT(refusal("routes:\n" + nfs_route("0.0.0.0", keys)),
             ContainsSubstring("callbacks_from: missing"));
  CHECK_THAT(refusal("routes:\n" + nfs_route("192.0.2.1", keys) +
                     nfs_route("192.0.2.1:20050", "nfs3: true, " + allow + ", " + own_sources)),
             ContainsSubstring("both routes have nfs3"));
  CHECK_THAT(refusal("routes:\n" + nfs_route("192.0.2.1", keys) + "- {protocol: tcp, " + allow +
                     ", listen: '192.0.2.1:111', to: '198.51.100.2:111'}"),
             ContainsSubstring("clashes with"));
}

TEST_CASE("rewrite_rpcbind needs a source for each client, and points to nfs3") {
  const auto with = [](const std::string& source) {
    return refusal(route_with({"protocol: udp", "rewrite_rpcbind: true", allow, source}));
  };
  CHECK(with(own_sources) == "accepted");
  const std::string half = "source: [{clients: 192.0.2.0/27, address: 198.51.100.64/27}";
  for (const std::string& source :
       {one_source, half + "]", half + ", {clients: 192.0.2.32/27, address: 198.51.100.9}]",
        half + ", {clients: 192.0.2.32/27, address: 198.51.100.64/27}]"}) {
    CHECK_THAT(with(source), EndsWith("add to the nfs route:\n    nfs3: true"));
  }
}

TEST_CASE("NVMe and NFS backends are checked unless the route says otherwise") {
  const auto interval = [](const std::string& protocol, const std::string& key = "deny: []") {
    const Route route =
        accepted(route_with({"protocol: " + protocol, allow, one_source, key})).routes.at(0);
    return route.backends.at(0).check.value_or(Check{std::nullopt}).interval;
  };
  for (const char* protocol : {"nvme-of", "nfs"}) {
    CHECK(interval(protocol) == std::chrono::seconds(2));
    CHECK_FALSE(interval(protocol, "check: off"));
  }
  for (const char* protocol : {"messages", "iser", "tcp"}) CHECK_FALSE(interval(protocol));
}

TEST_CASE("a name holds no character that a terminal would act on") {
  for (const char* escape : {R"(\x9b)", R"(\u202e)", R"(\u2028)", R"(\u2066)", R"(\u200f)"}) {
    const std::string complaint = refusal(route_with({fmt::format("name: \"a{}b\"", escape)}));
    CHECK_THAT(complaint, ContainsSubstring("no control characters"));
    CHECK(
        std::ranges::all_of(complaint, [](char letter) { return letter >= ' ' && letter <= '~'; }));
  }
  CHECK(refusal(route_with({R"(name: "caf\u00e9 \u65e5\u672c")"})) == "accepted");
}

}  // namespace
}  // namespace ibrelay::config::testing
