#include <fmt/core.h>

#include <algorithm>

#include "config/node.hpp"
#include "config/topology.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

/// The input, and a part of the message that it must give.
using Cases = std::vector<std::pair<std::string, std::string>>;

void check_one_problem(const std::string& yaml, const std::string& start, const std::string& part) {
  CAPTURE(yaml.substr(0, 300));
  CHECK_THAT(refusal(yaml),
             StartsWith(start) && ContainsSubstring(part) && !ContainsSubstring("\n"));
}

std::string repeated(const std::string& text, std::size_t times) {
  std::string all;
  for (std::size_t count = 0; count < times; ++count) all += text;
  return all;
}

}  // namespace

TEST_CASE("all problems are reported together, in the order of the file") {
  CHECK(refusal(R"(spin: 200
routes:
  - windw: 8
    listen: 192.0.2.1
    to: 198.51.100.2:7471
    to: 198.51.100.3:7471
  - listen: 192.0.2.1:7472
log: {level: loud}
)") == "relay.yaml:1: spin: \"200\" is not a duration from 0 to 1h with its unit "
       "(us, ms, s, m or h), or forever\n"
       "relay.yaml:3: windw: unknown key; did you mean window?\n"
       "relay.yaml:4: listen: \"192.0.2.1\" needs a port, as in 192.0.2.1:7471\n"
       "relay.yaml:6: to: duplicate key, first given on line 5; keep one\n"
       "relay.yaml:7: to: missing; give an address such as 192.0.2.1:7471, or in quotes "
       "\"[2001:db8::1]:7471\"\n"
       "relay.yaml:8: level: \"loud\" is not debug, info, warning or error");
}

TEST_CASE("a bad route key is named with its line and what would be right") {
  for (const auto& [line, part] : Cases{
           {"window: 0", "from 1 to 16384"},
           {"window: 16385", "from 1 to 16384"},
           {"window: -1", "from 1 to 16384"},
           {"window: 1.000", "whole number"},
           {"window: 1,024", "whole number"},
           {"window: 18446744073709551617", "whole number"},
           {"window:", "has no value"},
           {"window: [1]", "not a list"},
           {"window: {a: 1}", "not keys"},
           {"max_message_size: 1025MiB", "from 1B to 1GiB"},
           {"max_message_size: 18014398509481985k", "from 1B to 1GiB"},
           {"max_message_size: 64kbit", "KiB"},
           {"rnr_delay: 9us", "from 10us to 655ms"},
           {"rnr_delay: 656ms", "from 10us to 655ms"},
           {"connect_timeout: 61s", "to 1m"},
           {"connect_timeout: 15", "with its unit"},
           {"keepalive: 0", "or off"},
           {"type_of_service: 256", "from 0 to 255"},
           {"balance: random", "round-robin, least-connections or client-address"},
           {"protocol: nvme", "nvme-of"},
           {"name: \"a\\nb\"", "\"a\\x0ab\" is not one line"},
           {"name: caf\xe9", "UTF-8"},
           {"allow: []", "list the subnets that may connect"},
           {"allow: 192.0.2.1/24", "write 192.0.2.0/24"},
           {"deny: 192.0.2.0/33", "from 0 to 32"},
           {"deny: example.net", "such as 192.0.2.0/24"},
           {"source: 198.51.100.1:1", "the address alone"},
           {"source: 0.0.0.0", "not the address of an RDMA port"},
           {"source: 2001:db8::1", "same address family"},
           {"staging_size: 1M", "means nothing for protocol messages; remove it, or use protocol"},
           {"source: gid:fe80::1", "same address family"},
           {"allow: gid:fe80::1/64", "write gid:fe80::/64"},
           {"capture: a.pcap", "or use protocol datagrams"},
           {"Window: 8", "did you mean window?"},
           {"max-message-size: 8", "did you mean max_message_size?"},
           {"widnow: 8", "did you mean window?"},
           {"spin: 0", "belongs at the top level"},
           {"colour: red", "here a key is name, protocol, listen"},
           {"<<: 1", "<<: *anchor"},
       }) {
    check_one_problem(route_with({line}), "relay.yaml:4: " + line.substr(0, line.find(':')), part);
  }
}

TEST_CASE("a bad top-level key is named with its line and what would be right") {
  for (const auto& [line, part] : Cases{
           {"window: 8", "window: misplaced key; it belongs in an entry of routes"},
           {"unused: &a {window: 8}", "unused: unknown key"},
           {"log: debug", "here a key is prefix, level or format"},
           {"memory_limit: 50%", "or auto"},
           {"admin_socket: /" + repeated("a", 107), "1 to 107 bytes"},
           {"http: 9471", "only a port"},
           {"http: http://a:1", "no scheme"},
           {"workers: [{device: a}]", "cpus: missing"},
           {"workers: [{device: 'a:0', cpus: 1}]", "mlx5_0:2"},
           {"workers: [{device: a, cpus: 1024}]", "below 1024"},
           {"workers: [{device: a, cpus: [1-3, 2]}]", "CPU 2 is listed twice"},
           {"workers: [{device: a, cpus: 1}, {device: 'a:1', cpus: 2}]", "already has workers"},
       }) {
    check_one_problem(line + '\n' + route_with({}), "relay.yaml:1: ", part);
  }
}

TEST_CASE("an address that cannot be listened on is explained") {
  for (const auto& [address, part] : Cases{
           {"192.0.2.1:0", "from 1 to 65535"},
           {"192.0.2.1:65536", "from 1 to 65535"},
           {"192.0.2:1", "not an IPv4 address"},
           {"192.0.2.010:1", "no leading zeros"},
           {"192.0.2.256:1", "not an IPv4 address"},
           {"a:1, b:1", "as a list"},
           {"a;b:1", "nor a host name"},
           {"2001:db8::1", "as in [2001:db8::1]:7471"},
           {"[2001:db8::1:1", "such as [2001:db8::1]:7471"},
           {"[fe80::1]:1", "needs its interface: fe80::1%ib0"},
           {"[2001:db8::1%lo]:1", "takes no interface"},
           {"[::ffff:192.0.2.1]:1", "stands for an IPv4 address"},
           {"127.0.0.1:1", "opens to every RDMA port"},
           {"[::1]:1", "opens to every RDMA port"},
           {"localhost:1", "opens to every RDMA port"},
           {"[gid:192.0.2.1]:1", "not a GID such as"},
           {"[gid:fe80::1/0x10000]:1", "with a partition key"},
           {"[gid:ff12::1]:1", "multicast GID"},
           {"[gid:::1]:1", "opens to every RDMA port"},
           {"gid:fe80::1", "as in [gid:fe80::1]:7471"},
       }) {
    check_one_problem("routes:\n" + route_between(address, "b:2"), "relay.yaml:2: listen: ", part);
  }
}

TEST_CASE("backends must be distinct hosts, and not all backups") {
  for (const auto& [backends, part] : Cases{
           {"'0.0.0.0:2'", "not one host"},
           {"[]", "has no value"},
           {"['b:2', 'b:2']", "already has a backend \"b:2\""},
           {"{address: 'b:2', backup: true}", "every backend is a backup"},
       }) {
    check_one_problem("routes:\n- {listen: 'a:1', to: " + backends + "}",
                      "relay.yaml:2: to: ", part);
  }
}

TEST_CASE("a staged protocol refuses keys and limits that it cannot use") {
  check_one_problem(route_with({"protocol: nvme-of", "window: 8", "allow: 192.0.2.0/24"}),
                    "relay.yaml:5: window: ", "means nothing for protocol nvme-of");
  check_one_problem(route_with({"memory_limit: 1G", "memory_reserve: 2G"}),
                    "relay.yaml:5: memory_reserve: ", "more than this route's memory_limit");
  check_one_problem(route_with({"protocol: rping", "max_io_queues: 2"}),
                    "relay.yaml:5: max_io_queues: ", "use protocol nvme-of");
  check_one_problem(route_with({"protocol: nvme-of", "staging_size: 1", "allow: 192.0.2.0/24"}),
                    "relay.yaml:5: staging_size: ", "at least");
  check_one_problem(
      "routes:\n- {protocol: nvme-of, allow: '::/0', listen: a, to: '2001:db8::2:4420'}",
      "relay.yaml:2: to: ", "in brackets");
}

TEST_CASE("a datagram route refuses what it cannot use") {
  for (const auto& [line, part] : Cases{
           {"keepalive: 1s", "means nothing for protocol datagrams"},
           {"max_message_size: 1k", "means nothing for protocol datagrams"},
           {"both_ways: true", "only for a bridge"},
           {"idle_timeout: 999ms", "from 1s to 24h"},
           {"capture_size: 8191", "from 8KiB"},
       }) {
    check_one_problem(route_with({line, "protocol: datagrams"}), "relay.yaml:4: ", part);
  }
  check_one_problem(
      "routes:\n- {protocol: datagrams, listen: 'a:1', to: 'b:1', capture: x/c}\n"
      "- {protocol: datagrams, listen: 'a:2', to: 'b:1', capture: x/./c}",
      "relay.yaml:3: capture: ", "another route");
}

TEST_CASE("a bridge needs two groups and two addresses") {
  const std::string start = "routes:\n- {protocol: datagrams, listen: 239.1.1.1, ";
  const std::string sources = "listen_source: 192.0.2.1, source: 198.51.100.1";
  for (const auto& [keys, part] : Cases{
           {"to: 239.1.1.1, source: a", "listen_source: missing"},
           {"to: 239.1.1.1, listen_source: a, source: auto", " source: missing"},
           {"to: 239.1.1.1, listen_source: 'a:1', source: b", "the address alone"},
           {"to: 239.1.1.1, listen_source: a, source: a", "same as listen_source"},
           {"to: 'ff0e::1', " + sources, "same address family"},
           {"to: 'b:1', " + sources, "must both be groups, or neither"},
           {"to: [239.1.1.1, 239.1.1.2], " + sources, "one group"},
           {"to: 239.1.1.1, deny: 192.0.2.9, " + sources, "means nothing for a bridge"},
           {fmt::format("to: 239.1.1.2, {0}}}\n- {{protocol: datagrams, listen: 239.1.1.3, "
                        "to: 239.1.1.2, {0}",
                        sources),
            "clashes with 239.1.1.2 on line 2"},
       }) {
    check_one_problem(start + keys + '}', "relay.yaml:", part);
  }
  check_one_problem("routes:\n" + route_between("239.1.1.1:1", "239.1.1.1:1"),
                    "relay.yaml:2: listen: ", "with protocol datagrams");
  check_one_problem("routes:\n" + route_between("a:1", "239.1.1.1:1"),
                    "relay.yaml:2: to: ", "or neither");
}

TEST_CASE("one mistake makes one message") {
  check_one_problem("routes:\n- {lisen: 'a:1', to: 'b:1'}",
                    "relay.yaml:2: lisen: ", "mean listen?");
  check_one_problem("routes:\n- {protocol: nvmf, listen: a, to: b, max_io_queues: 2}",
                    "relay.yaml:2: protocol: ", "nvme-of");
  check_one_problem(
      "x-a: &a {window: 0}\nroutes:\n- {<<: *a, listen: 'a:1', to: 'b:1'}\n"
      "- {<<: *a, listen: 'a:2', to: 'b:1'}",
      "relay.yaml:1: window: ", "16384");
}

TEST_CASE("listeners may not clash") {
  for (const auto& [first, second] : Cases{{"192.0.2.1:1", "192.0.2.1:1"},
                                           {"0.0.0.0:1", "192.0.2.1:1"},
                                           {"192.0.2.1:1", "[::]:1"},
                                           {"[2001:db8::1]:1", "[2001:DB8:0::1]:1"},
                                           {"[gid:fe80::1]:1", "[gid:fe80::1/0x8001]:1"},
                                           {"relay:1", "RELAY:1"}}) {
    check_one_problem("routes:\n" + route_between(first, "b:2") + route_between(second, "b:2"),
                      "relay.yaml:3: listen: ", "clashes with " + first + " on line 2");
  }
  CHECK(refusal("routes:\n" + route_between("192.0.2.1:1", "b:2") +
                route_between("192.0.2.2:1", "b:2")) == "accepted");
  check_one_problem(
      "routes:\n- {name: n, listen: 'a:1', to: 'b:1'}\n- {name: n, listen: 'a:2', to: 'b:1'}",
      "relay.yaml:3: name: ", "its own name");
}

TEST_CASE("a route may lead to another, but not back to itself") {
  check_one_problem("routes:\n" + route_between("192.0.2.1:1", "192.0.2.1:1"),
                    "relay.yaml:2: to: ", "points at itself");
  check_one_problem("routes:\n" + route_between("0.0.0.0:1", "127.0.0.1:1"),
                    "relay.yaml:2: to: ", "points at itself");
  const std::string chain = "routes:\n" + route_between("a:1", "a:2");
  CHECK(refusal(chain + route_between("a:2", "b:1")) == "accepted");
  check_one_problem(chain + route_between("a:2", "a:1"), "relay.yaml:3: to: ", "leads back");
}

TEST_CASE("a wildcard listener may not point at an address of its own machine") {
  const Config config = accepted("routes:\n" + route_between("0.0.0.0:1", "192.0.2.1:1"));
  Problems problems;
  check_topology(config, Address::resolve("192.0.2.1", 0), problems);
  CHECK_THAT(complaint_of([&] { problems.throw_if_any(); }),
             StartsWith("relay.yaml:2: to: ") && ContainsSubstring("points at itself"));
}

TEST_CASE("an interface that this machine lacks is a problem only when names are looked up") {
  Config config = accepted("routes:\n" + route_between("[fe80::1%absent9]:1", "b:1"));
  CHECK_THAT(complaint_of([&] { resolve_local_names(config); }),
             StartsWith("relay.yaml:2: listen: fe80::1%absent9 names no interface"));
}

TEST_CASE("bad YAML is explained") {
  for (const auto& [yaml, part] : Cases{
           {"", "the file is empty"},
           {"routes: []", "at least one route"},
           {"- listen: a:1", "not a list"},
           {"routes:\n  - listen: [2001:db8::1]:7471\n", "put an IPv6 address in quotes"},
           {"routes:\n  - listen: [::]:7471\n", "put an IPv6 address in quotes"},
           {"routes:\n  - listen: *:7471\n", "quote a value that starts with *"},
           {"routes:\n  - listen: a:1\n\tto: b:1\n", "not tabs"},
           {route_with({}) + "---\n" + route_with({}), "second YAML document"},
           {",", "stray"},
           {"a: &a [*a]", "inside its own anchor"},
       }) {
    check_one_problem(yaml, "relay.yaml:", part);
  }
}

TEST_CASE("lines that end in CR alone are read, or named as the cause") {
  // yaml-cpp reads them from version 0.8 on.
  CHECK_THAT(refusal("# a comment\rroutes: [{listen: '192.0.2.1:1', to: '198.51.100.2:1'}]\r"),
             Catch::Matchers::Equals("accepted") || ContainsSubstring("LF or CRLF"));
}

TEST_CASE("size, depth and expansion are bounded") {
  const std::string largest =
      route_with({}) + std::string(max_file_size - route_with({}).size(), '#');
  CHECK(refusal(largest) == "accepted");
  check_one_problem(largest + '#', "relay.yaml: ", "larger than 16MiB");
  check_one_problem("a: " + repeated("[", 5000) + repeated("]", 5000),
                    "relay.yaml:1: ", "16 levels");

  std::string laughs = "x-0: &0 [a]\n";
  std::string tower = laughs;
  for (int level = 1; level < 40; ++level) {
    const std::string head = "x-" + std::to_string(level) + ": &" + std::to_string(level) + " [";
    const std::string alias = '*' + std::to_string(level - 1) + " ,";
    laughs += head + repeated(alias, 9) + "]\n";
    tower += head + alias + "]\n";
  }
  check_one_problem(laughs, "relay.yaml:", "with aliases expanded");
  check_one_problem(tower, "relay.yaml:", "16 levels");
  check_one_problem("x-a: &a " + repeated("a", 9000) + "\nx-b: [" + repeated("*a ,", 2000) + "]",
                    "relay.yaml:2: ", "with aliases expanded");
}

TEST_CASE("the list of problems is bounded") {
  std::string yaml = route_with({});
  for (int key = 0; key < 500; ++key) yaml += "key" + std::to_string(key) + ": 1\n";
  const std::string message = refusal(yaml);
  CHECK(std::ranges::count(message, '\n') == 100);
  CHECK_THAT(message, Catch::Matchers::EndsWith("more problems than these 100"));
}

TEST_CASE("a file that cannot be read is named with the cause") {
  CHECK_THAT(complaint_of([] { read(read_source("/absent.yaml")); }),
             StartsWith("/absent.yaml: cannot be read (No such file"));
  CHECK_THAT(complaint_of([] { read(read_source("/")); }), ContainsSubstring("has 0 files"));
  CHECK_THAT(complaint_of([] { read(read_source("/dev/zero")); }),
             ContainsSubstring("larger than"));
}

TEST_CASE("a bad flag is named as a flag") {
  const std::vector<Flag> flags{
      {"--to", "{adress: 'b:1'}"}, {"--window", "0"}, {"--spin", "0"}, {"--spin", "0"}};
  CHECK_THAT(complaint_of([&] { read(read_source("", flags)); }),
             ContainsSubstring("--spin: given twice") && ContainsSubstring("--listen: missing") &&
                 ContainsSubstring("--to: \"adress\": unknown key; did you mean address?") &&
                 ContainsSubstring("--window: \"0\" is not a whole number from 1 to 16384"));
  CHECK_THAT(complaint_of([] {
               parse(route_with({}), "f", {{"--window", "8"}});
             }),
             StartsWith("--window: belongs to a route"));
}

}  // namespace ibrelay::config::testing
