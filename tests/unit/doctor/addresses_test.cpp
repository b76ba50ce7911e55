#include <fmt/core.h>

#include "config/load.hpp"
#include "fake_machine.hpp"
#include "tools/doctor/interfaces.hpp"

namespace ibrelay::doctor {
namespace {

Address ip(const char* host) { return Address::from_numeric(host, 0).value(); }

/// Each route leads from 192.0.2.1 to 198.51.100.2, and has these further keys.
config::Config routes_with(std::initializer_list<std::string> keys) {
  std::string yaml = "routes:\n";
  for (int number = 1; const std::string& each : keys) {
    yaml +=
        fmt::format("- {{name: r{0}, listen: '192.0.2.1:700{0}', to: '198.51.100.2:7471', {1}}}\n",
                    number++, each);
  }
  return config::parse(yaml, "relay.yaml");
}

std::string sources_report(const Machine& machine, std::initializer_list<std::string> keys) {
  Report report;
  check_sources(machine, routes_with(keys), report);
  return report.to_string();
}

}  // namespace

TEST_CASE("a problem that several subjects share is listed once") {
  Report report;
  for (const char* subject : {"a", "a", "b", "c", "d", "e", "f"}) {
    report.problem(subject, "is broken", "first\nsecond");
  }
  for (const char* subject : {"a", "a", "b"}) report.ok(subject, "is fine");
  CHECK(report.to_string() == R"(PROBLEM  a, b, c, d and 2 more: is broken
         fix: first
         fix: second
ok       a: is fine
ok       b: is fine

1 problem, 0 warnings
)");
}

TEST_CASE_METHOD(FakeMachine, "a missing address goes on the RDMA interface of its subnet") {
  const config::Route route = routes_with({"window: 8"}).routes.at(0);
  const auto command = [&](const char* host, Facing side) {
    return Interfaces(machine).command_to_add(ip(host), side, route);
  };
  machine.addresses["management"] = {{ip("203.0.113.1"), 24}};
  machine.addresses["eth1"] = {{ip("198.51.100.1"), 25}, {ip("192.0.3.1"), 16}};
  CHECK(command("192.0.2.9", Facing::servers) == "sudo ip address add 192.0.2.9/24 dev ib0");
  CHECK(command("198.51.100.9", Facing::clients) == "sudo ip address add 198.51.100.9/25 dev eth1");
  CHECK_THAT(command("203.0.113.9", Facing::servers),
             StartsWith("sudo ip address add 203.0.113.9/24 dev eth1  # no port is in its subnet"));

  machine.addresses.erase("eth1");
  CHECK_THAT(command("198.51.100.1", Facing::servers), ContainsSubstring("/24 dev eth1  #"));
  machine.addresses.erase("ib0");
  CHECK_THAT(command("192.0.2.1", Facing::clients), ContainsSubstring("dev eth1"));
  CHECK_THAT(command("198.51.100.1", Facing::servers), ContainsSubstring("dev ib0"));
  remove("sys/class/infiniband");
  CHECK(command("192.0.2.1", Facing::clients) == find_an_interface);
}

TEST_CASE_METHOD(FakeMachine, "missing source addresses come with their commands and their unit") {
  machine.addresses["eth1"].push_back({ip("198.51.100.65"), 32});
  const std::string rule = "source: [{clients: 192.0.2.4/30, address: 198.51.100.64/30}]";
  CHECK(sources_report(machine, {rule, rule}) ==
        "PROBLEM  route r1, route r2: lacks 198.51.100.64, 198.51.100.66, 198.51.100.67, for "
        R"(clients in 192.0.2.4/30
         fix: sudo ip address add 198.51.100.64/32 dev eth1
         fix: printf 'address add 198.51.100.%d/32 dev eth1\n' $(seq 66 67) | sudo ip -batch -

For systemd-networkd to add the source addresses of eth1 at each boot, save this file:

# /etc/systemd/network/50-ibrelay-eth1.network
[Match]
Name=eth1
[Network]
KeepConfiguration=yes
Address=198.51.100.64/32
Address=198.51.100.65/32
Address=198.51.100.66/32
Address=198.51.100.67/32

1 problem, 0 warnings
)");

  write("sys/class/net/eth1/ifindex", "7");
  write("run/systemd/netif/links/7", "OPER_STATE=routable\nNETWORK_FILE=/run/x/10-eth1.network");
  CHECK_THAT(
      sources_report(machine, {rule}),
      ContainsSubstring("# /etc/systemd/network/10-eth1.network.d/ibrelay.conf\n[Network]\nA"));

  CHECK(sources_report(machine, {"source: [{clients: 192.0.2.4/30, address: 198.51.100.65}]"}) ==
        "ok       route r1: has every source address\n\n0 problems, 0 warnings\n");
}

TEST_CASE_METHOD(FakeMachine, "no command adds a server's address, or one that a subnet reserves") {
  const std::string report =
      sources_report(machine, {"source: [{clients: 192.0.2.0/24, address: 198.51.100.0/24}]"});
  CHECK_THAT(report,
             ContainsSubstring("cannot give clients 198.51.100.0, 198.51.100.2, 198.51.100.255,") &&
                 ContainsSubstring("$(seq 3 254)") &&
                 !ContainsSubstring("address add 198.51.100.2") &&
                 !ContainsSubstring("Address=198.51.100.2/") && ContainsSubstring("2 problems"));
}

TEST_CASE_METHOD(FakeMachine, "the widest range takes one command for each 256 addresses") {
  Report report;
  check_sources(machine, routes_with({"source: [{clients: 10.1.0.0/16, address: 10.2.0.0/16}]"}),
                report);
  const std::string& fix = report.findings().at(0).fix;
  CHECK(std::ranges::count(fix, '\n') + 1 == 256);
  CHECK_THAT(fix, EndsWith("add 10.2.255.%d/32 dev eth1\\n' $(seq 0 255) | sudo ip -batch -"));
}

}  // namespace ibrelay::doctor
