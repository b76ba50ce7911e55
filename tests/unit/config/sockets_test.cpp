#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

std::string socket_route(const std::string& protocol, const std::string& listen,
                         const std::string& keys = "to: '198.51.100.2:111'") {
  return "- {protocol: " + protocol + ", listen: '" + listen + "', allow: 192.0.2.0/26, " + keys +
         "}\n";
}

TEST_CASE("TCP, UDP and RDMA routes may share an address and a port") {
  const std::string both =
      "routes:\n" + socket_route("tcp", "192.0.2.1:111") + socket_route("udp", "192.0.2.1:111");
  const Config config = accepted(both + route_between("192.0.2.1:111", "198.51.100.2:111"));
  CHECK(config.routes.at(0).name == "192.0.2.1:111/tcp");
  CHECK(config.routes.at(1).name == "192.0.2.1:111/udp");
  CHECK(config.routes.at(2).name == "192.0.2.1:111");
  CHECK(accepted(to_yaml(config)) == config);
  CHECK_THAT(refusal(both + socket_route("udp", "0.0.0.0:111")), ContainsSubstring("clashes with"));
  CHECK(refusal(both + socket_route("udp", "[::]:111")) == "accepted");
}

TEST_CASE("a socket route refuses what only RDMA has") {
  const auto complaint = [](const std::string& listen, const std::string& keys) {
    return refusal("routes:\n" + socket_route("tcp", listen, keys));
  };
  const std::string to = "to: '198.51.100.2:111'";
  CHECK_THAT(complaint("192.0.2.1", to), ContainsSubstring("needs a port"));
  CHECK_THAT(complaint("[gid:fe80::1]:111", to), ContainsSubstring("is a GID"));
  CHECK_THAT(complaint("192.0.2.1:111", "to: '239.1.1.1:111'"),
             ContainsSubstring("is a multicast group"));
  CHECK_THAT(complaint("192.0.2.1:111", "to: '192.0.2.1:111'"),
             ContainsSubstring("points at itself"));
  for (const char* key :
       {", window: 4", ", service_level: 1", ", rnr_delay: 1ms", ", idle_timeout: 1s"}) {
    CHECK_THAT(complaint("192.0.2.1:111", to + key),
               ContainsSubstring("means nothing for protocol tcp"));
  }
}

TEST_CASE("callbacks need a wildcard listener, and clients with addresses of their own") {
  const auto file = [](const std::string& listen, const std::string& from,
                       const std::string& range) {
    return "routes:\n" +
           socket_route("tcp", listen,
                        "to: '198.51.100.2:111', callbacks_from: " + from +
                            ", source: [{clients: 192.0.2.0/26, address: " + range + "}]");
  };
  const Config good = accepted(file("0.0.0.0:111", "192.0.2.1", "198.51.100.64/26"));
  CHECK(accepted(to_yaml(good)) == good);
  CHECK_THAT(refusal(file("192.0.2.1:111", "192.0.2.1", "198.51.100.64/26")),
             ContainsSubstring("listen on 0.0.0.0"));
  CHECK_THAT(refusal(file("0.0.0.0:111", "relay", "198.51.100.64/26")),
             ContainsSubstring("numeric"));
  CHECK_THAT(refusal(file("0.0.0.0:111", "192.0.2.1", "198.51.100.64")),
             ContainsSubstring("one to one"));
}

TEST_CASE("tied routes must have the same hosts") {
  const auto tie = [](const std::string& name, const std::string& to) {
    return "routes:\n- {name: home, protocol: nfs, listen: 192.0.2.1, to: [a, b], clustered: true, "
           "allow: 192.0.2.0/26, source: 198.51.100.1}\n" +
           socket_route("tcp", "192.0.2.1:111",
                        "name: side, same_backend_as: " + name + ", to: [" + to + "]");
  };
  const std::string good = tie("home", "'b:111', 'a:111'");
  CHECK(accepted(to_yaml(accepted(good))) == accepted(good));
  CHECK_THAT(refusal(tie("hoem", "'a:1'")),
             ContainsSubstring("relay.yaml:3: same_backend_as: no other route is named \"hoem\""));
  CHECK_THAT(refusal(tie("side", "'a:1'")), ContainsSubstring("no other route"));
  CHECK_THAT(refusal(tie("home", "'a:1'")), ContainsSubstring("\"side\" has no backend on b"));
  CHECK_THAT(refusal(tie("home", "'a:1', 'b:1', 'c:1'")),
             ContainsSubstring("\"home\" has no backend on c"));
  CHECK_THAT(refusal(tie("home", "'a:1', 'a:2', 'b:1'")),
             ContainsSubstring("more than one backend on a"));
  CHECK_THAT(refusal(tie("home", "'a:1', {address: 'b:1', backup: true}")),
             ContainsSubstring("b is a backup on only one"));
  CHECK_THAT(refusal(good + socket_route("udp", "192.0.2.1:111",
                                         "same_backend_as: side, to: ['a:1', 'b:1']")),
             ContainsSubstring("\"side\" has this key too"));
  CHECK_THAT(refusal("routes:\n- {name: disks, protocol: nvme-of, allow: 192.0.2.0/26, listen: "
                     "192.0.2.1, to: {address: "
                     "a, subsystems: nqn.a}}\n" +
                     socket_route("tcp", "192.0.2.1:80", "same_backend_as: disks, to: 'a:80'")),
             ContainsSubstring("cannot be tied"));
}

}  // namespace
}  // namespace ibrelay::config::testing
