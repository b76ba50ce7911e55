#include <filesystem>
#include <fstream>
#include <sstream>

#include <regex>
#include "config/key.hpp"
#include "config/route_kind.hpp"
#include "config/units.hpp"
#include "kinds/bridge/settings.hpp"
#include "kinds/datagrams/settings.hpp"
#include "kinds/messages/settings.hpp"
#include "kinds/staged/settings.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {

using namespace std::chrono_literals;

TEST_CASE("only listen and to are required") {
  const Config config = accepted(route_with({}));
  REQUIRE(config.routes.size() == 1);
  const Route& route = config.routes[0];
  CHECK(route.name == "192.0.2.1:7471");
  CHECK(route.listen.address == Address::from_numeric("192.0.2.1", 7471));
  REQUIRE(route.backends.size() == 1);
  CHECK(route.backends[0].name == "198.51.100.2:7471");
  CHECK(route.protocol == "messages");
  CHECK(route.window == 64);
  CHECK(kinds::messages::settings_of(route).max_message_size == 65536);
  CHECK(route.keepalive == 10s);
  CHECK(config.spin == 200us);
  CHECK_FALSE(config.memory_limit);
}

TEST_CASE("every top-level key reaches its field") {
  const Config config = accepted(R"(
log: {prefix: east, level: WARNING, format: json}
memory_limit: 1.5G
spin: forever
stop_timeout: 2m
admin_socket: /run/a.sock
http: "[::1]:9471"
workers:
  - {device: "mlx5_0:2", cpus: [1, 4-5]}
  - {device: ib0, cpus: "7,9"}
)" + route_with({}));
  CHECK(config.log == log::Settings{"east", log::Level::warning, log::Format::json});
  CHECK(config.memory_limit == 1536U << 20);
  CHECK_FALSE(config.spin);
  CHECK(config.stop_timeout == 120s);
  CHECK(config.admin_socket == "/run/a.sock");
  CHECK(config.http == Endpoint{"::1", 9471, Address::from_numeric("::1", 9471)});
  CHECK(config.workers == std::vector<Workers>{{"mlx5_0", 2, {1, 4, 5}}, {"ib0", {}, {7, 9}}});
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("every route key reaches its field") {
  const Config config = accepted(
      route_with({"name: 'a: b # c'", "balance: Least_Connections", "type_of_service: 0x68",
                  "max_message_size: 1GiB", "window: 16384", "rnr_delay: 10us",
                  "connect_timeout: 1m", "close_timeout: 1.5s", "keepalive: off",
                  "max_connections: 7", "max_connections_per_client: 3", "max_connect_rate: 1_000",
                  "allow: [192.0.2.0/25, '2001:db8::/32']", "deny: 192.0.2.9"}));
  const Route& route = config.routes.at(0);
  CHECK(route.name == "a: b # c");
  CHECK(route.balance == Balance::least_connections);
  CHECK(route.type_of_service == 104);
  CHECK(kinds::messages::settings_of(route).max_message_size == 1U << 30);
  CHECK(route.window == 16384);
  CHECK(route.rnr_delay == 10us);
  CHECK(route.connect_timeout == 60s);
  CHECK(route.close_timeout == 1500ms);
  CHECK_FALSE(route.keepalive);
  CHECK(route.max_connections == 7U);
  CHECK(route.max_connections_per_client == 3U);
  CHECK(route.max_connect_rate == 1000U);
  CHECK(route.allow.at(0).address.host() == "192.0.2.0");
  CHECK(route.allow.at(0).prefix_length == 25);
  CHECK(route.allow.at(1).prefix_length == 32);
  CHECK(route.deny.at(0).address.host() == "192.0.2.9");
  CHECK(route.deny.at(0).prefix_length == 32);
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("a backend takes the route's source unless it has its own") {
  const Config config = accepted(R"(
routes:
  - listen: "*:7471"
    source: 198.51.100.1
    to:
      - server.example.net:1
      - {address: "[2001:db8::2]:2", name: spare, backup: yes, source: "2001:db8::1"}
)");
  const Route& route = config.routes.at(0);
  CHECK(route.listen.address == Address::from_numeric("0.0.0.0", 7471));
  const auto ipv4_source = Endpoint{"198.51.100.1", 0, Address::from_numeric("198.51.100.1", 0)};
  const auto ipv6_source = Endpoint{"2001:db8::1", 0, Address::from_numeric("2001:db8::1", 0)};
  const auto spare = Endpoint{"2001:db8::2", 2, Address::from_numeric("2001:db8::2", 2)};
  CHECK(route.backends ==
        std::vector<Backend>{{"server.example.net:1", {"server.example.net", 1}, ipv4_source},
                             {"spare", spare, ipv6_source, true}});
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("sizes are read as people type them") {
  const std::string size =
      GENERATE("65536", "'65536'", "\" 65536 \"", "64k", "64K", "64 KiB", "64kib", "64KB", "64Ki",
               "0.0625M", "0x10000", "65_536", "65536 bytes");
  CAPTURE(size);
  CHECK(kinds::messages::settings_of(accepted(route_with({"max_message_size: " + size})).routes[0])
            .max_message_size == 65536);
}

TEST_CASE("durations are read as people type them") {
  const std::string time = GENERATE("1500ms", "1500 MS", "1.5s", "'1.5 Seconds'", "0.025min",
                                    "1500000us", "1500000\u00b5s");
  CAPTURE(time);
  CHECK(accepted(route_with({"close_timeout: " + time})).routes[0].close_timeout == 1500ms);
}

TEST_CASE("printed units are exact") {
  CHECK(format_size(65536) == "64KiB");
  CHECK(format_size(65537) == "65537B");
  CHECK(format_duration(90s) == "90s");
  CHECK(format_duration(1500us) == "1500us");
}

TEST_CASE("files are read as editors save them") {
  const std::string clean = route_with({"window: 8  # few"});
  const auto replacing = [&](const auto& spell) {
    std::string bytes;
    for (const char letter : clean) bytes += spell(letter);
    return bytes;
  };
  const Config expected = accepted(clean);
  CHECK(expected.routes[0].window == 8);
  CHECK(accepted("\xef\xbb\xbf" + clean) == expected);
  CHECK(accepted(replacing([](char c) { return c == '\n' ? "\r\n" : std::string{c}; })) ==
        expected);
  CHECK(accepted("\xff\xfe" + replacing([](char c) { return std::string{c, '\0'}; })) == expected);
  CHECK(accepted("\xfe\xff" + replacing([](char c) { return std::string{'\0', c}; })) == expected);
  CHECK(accepted("%YAML 1.2\n---\n" + clean + "...\n") == expected);
  CHECK(accepted(clean + "---\n") == expected);
  CHECK(accepted("log:\n  # level: debug\nworkers:\n" + clean) == expected);
  CHECK(accepted(R"({"routes": [{"listen": "192.0.2.1:7471", "to": ["198.51.100.2:7471"],
                                 "window": "8"}]})") == expected);
}

TEST_CASE("anchors and merge keys share settings") {
  const Config config = accepted(R"(
x-small: &small {window: 1, max_message_size: 1k}
defaults: &slow {window: 2, keepalive: 1m}
routes:
  - {<<: [*small, *slow], listen: "a:1", to: &servers ["b:1", "c:1"]}
  - {window: 3, <<: *small, listen: "a:2", to: *servers}
)");
  CHECK(config.routes.at(0).window == 1);
  CHECK(config.routes.at(0).keepalive == 60s);
  CHECK(config.routes.at(1).window == 3);
  CHECK(kinds::messages::settings_of(config.routes.at(1)).max_message_size == 1024);
  CHECK(config.routes.at(1).backends.size() == 2);
}

TEST_CASE("moving a route within its file does not change it") {
  CHECK(accepted("\n\n" + route_with({})) == accepted(route_with({})));
}

TEST_CASE("flags give what the same keys give") {
  const Config config = read(read_source("", {{"--listen", "192.0.2.1:7471"},
                                              {"--to", "a:1,[2001:db8::2]:2"},
                                              {"--to", "{address: 'c:3', backup: true}"},
                                              {"--max-message-size", "4k"},
                                              {"--log-level", "debug"},
                                              {"--workers", "{device: ib0, cpus: [2, 3]}"}}));
  CHECK(config == accepted(R"(
log: {level: debug}
workers: [{device: ib0, cpus: [2, 3]}]
routes:
  - listen: 192.0.2.1:7471
    to: ["a:1", "[2001:db8::2]:2", {address: "c:3", backup: true}]
    max_message_size: 4096
)"));
}

TEST_CASE("a flag beside a file overrides it") {
  const std::vector<Flag> flags{{"--log-level", "debug"}, {"--spin", "0"}};
  const Config config = parse("log: {level: error, prefix: x}\n" + route_with({}), "f", flags);
  CHECK(config.log == log::Settings{"x", log::Level::debug});
  CHECK(config.spin == 0s);
}

TEST_CASE("a staged protocol brings its port and its limits, in any letter case") {
  REQUIRE_FALSE(protocols::all().empty());
  for (const protocols::Protocol* protocol : protocols::all()) {
    std::string name(protocol->name);
    for (char& letter : name) letter = std::toupper(letter, std::locale::classic());
    const Config config = read(read_source("", {{"--listen", "192.0.2.1"},
                                                {"--to", "b"},
                                                {"--protocol", name},
                                                {"--allow", "192.0.2.0/24"},
                                                {"--source", "198.51.100.1"}}));
    const Route& route = config.routes.at(0);
    CHECK(kinds::staged::settings_of(route).adapter == protocol);
    CHECK(kinds::staged::settings_of(route).limits == protocol->defaults);
    CHECK(route.listen.port == protocol->default_port);
    CHECK(route.backends.at(0).endpoint.port == protocol->default_port);
    CHECK(accepted(to_yaml(config)) == config);
  }
}

TEST_CASE("the staging keys reach their fields") {
  const Config config =
      accepted(route_with({"protocol: nvme-of", "staging_size: 8M", "max_io_queues: 2",
                           "max_queue_depth: 32", "max_io_size: 64k", "allow: 192.0.2.0/24"}));
  CHECK(kinds::staged::settings_of(config.routes.at(0)).limits ==
        protocols::Settings{8U << 20, 2, 32, 65536});
}

TEST_CASE("datagram routes have their own keys and their own ports") {
  const Config config = accepted(route_with({}) + R"(
  - {protocol: Datagrams, listen: "192.0.2.1:7471", to: "b:1", idle_timeout: 5s,
     translate_immediate: on, capture: a.pcap, capture_size: 1M}
  - {protocol: datagrams, listen: "239.1.1.1:9", to: 239.1.1.1, listen_source: 192.0.2.1,
     source: 198.51.100.1, both_ways: true, window: 8}
)");
  const Route& flows = config.routes.at(1);
  CHECK(flows.name == "192.0.2.1:7471/datagrams");
  CHECK(flows.protocol_name() == "datagrams");
  CHECK(has_listener(flows));
  CHECK(flows.window == 256);
  CHECK(kinds::datagrams::settings_of(flows).idle_timeout == 5s);
  CHECK(kinds::datagrams::settings_of(flows).translate_immediate);
  CHECK(kinds::datagrams::settings_of(flows).capture.path == "a.pcap");
  CHECK(kinds::datagrams::settings_of(flows).capture.size == 1U << 20);
  const Route& bridge = config.routes.at(2);
  CHECK_FALSE(has_listener(bridge));
  CHECK(kinds::bridge::settings_of(bridge).both_ways);
  CHECK(bridge.window == 8);
  CHECK(bridge.listen == Endpoint{"239.1.1.1", 0, Address::from_numeric("239.1.1.1", 0)});
  CHECK(kinds::bridge::settings_of(bridge).listen_source.value_or(Endpoint()).host == "192.0.2.1");
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("a GID may stand wherever an RDMA address does") {
  const Config config = accepted(R"(
routes:
  - {listen: "[GID:FE80::2:C903:1:1/0x8001]:1", to: "192.0.2.1:1", allow: "gid:fe80::/64"}
  - {listen: "[gid:::]:2", to: "[gid:fe80::7]:3", source: "gid:fe80::8"}
)");
  const Address listen = config.routes.at(0).listen.address.value_or(Address());
  CHECK(listen.family() == AF_IB);
  CHECK(listen.to_string() == "[gid:fe80::2:c903:1:1/0x8001]:1");
  CHECK(config.routes.at(0).allow.at(0).address.family() == AF_IB);
  CHECK(config.routes.at(1).backends.at(0).endpoint.address ==
        Address::from_numeric("gid:fe80::7", 3));
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("local names are looked up, and a backend's is left to the relay") {
  Config config = accepted("http: localhost:9471\nroutes:\n" +
                           route_between("[fe80::1%lo]:1", "server.invalid:1"));
  resolve_local_names(config);
  CHECK(config.http.value_or(Endpoint()).address == Address::from_numeric("127.0.0.1", 9471));
  CHECK(config.routes[0].listen.address);
  CHECK_FALSE(config.routes[0].backends[0].endpoint.address);
}

TEST_CASE("every example is valid, and survives being printed") {
  const std::string key = key_file_with();
  int examples = 0;
  for (const auto& entry : std::filesystem::directory_iterator(IBRELAY_SOURCE_DIR "/config")) {
    if (entry.path().extension() != ".yaml") continue;
    CAPTURE(entry.path());
    const Config config = accepted(std::regex_replace(read_source(entry.path()).text,
                                                      std::regex("/etc/ibrelay/tunnel.key"), key));
    CHECK(accepted(to_yaml(config)) == config);
    ++examples;
  }
  CHECK(examples >= 3);
}

TEST_CASE("the manual has a row for every key") {
  std::ostringstream manual;
  manual << std::ifstream(IBRELAY_SOURCE_DIR "/docs/configuration.md").rdbuf();
  for (const auto& names :
       {names_of(top_level_keys()), names_of(log_keys()), names_of(route_keys()),
        names_of(worker_keys()), names_of(backend_keys())}) {
    for (const std::string_view name : names) {
      CAPTURE(name);
      CHECK(manual.str().find(std::string(name) + "` |") != std::string::npos);
    }
  }
}

TEST_CASE("the class of service and the ACK timeout are automatic unless they are given") {
  const Route usual = accepted(route_with({})).routes.at(0);
  CHECK_FALSE((usual.type_of_service || usual.service_level || usual.ack_timeout));
  const Config config = accepted(route_with({"service_level: 15", "ack_timeout: 250ms"}));
  CHECK(config.routes.at(0).service_level == 15);
  CHECK(config.routes.at(0).ack_timeout == 250ms);
  CHECK(accepted(to_yaml(config)) == config);
}

TEST_CASE("routes differ if only the settings of their kind do") {
  CHECK_FALSE(accepted(route_with({"max_message_size: 1k"})) == accepted(route_with({})));
}

}  // namespace ibrelay::config::testing
