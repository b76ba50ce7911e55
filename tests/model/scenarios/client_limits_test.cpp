// Limits for single clients, from `client_limits` and from `ibrelay limit`.

#include "config/addresses.hpp"
#include "scenarios/rates.hpp"

namespace ibrelay::model {
namespace {

config::ClientSelector client_number(std::size_t index) {
  return {config::parse_subnet(client_address(index))};
}

config::ClientSelector every_client() { return {config::parse_subnet("198.18.1.0/24")}; }

config::ClientLimit rate_for(const config::ClientSelector& clients, std::uint64_t rate) {
  return {.clients = clients, .max_rate = rate};
}

/// A connection that sends at most 2,000 messages a second.
Talks steady(World& world, const Dialling& dialling = {}) {
  const Script script{.sends = {.count = without_end}, .depth = 1, .pause = 500us};
  return {&await_answer(world, world.converse(script, {}, dialling))};
}

/// An NVMe host of the second route that reads without end.
Talks reading_host(World& world, const std::string& nqn, std::size_t client) {
  Workload workload{.commands = 5000, .depth = 4, .opening = nvme_connect_data(nqn, "nqn.a", 1)};
  workload.steps.assign(workload.commands, {Transfer::to_client, 512});
  workload.steps[0] = {Transfer::to_server, 1024};
  return {&world.store(workload, {.greeting = nvme_greeting(1, 8, 1)}, {.greeting = nvme_welcome()},
                       {.port = second_route_port, .client = client})};
}

void check_rates(World& world, const std::vector<Talks>& groups,
                 const std::vector<double>& expected) {
  const std::vector<double> rates = rates_of(world, groups, 600ms);
  for (std::size_t index = 0; index < rates.size(); ++index) {
    CAPTURE(index);
    check_near(rates[index], expected.at(index));
  }
}

TEST_CASE("the narrowest entry gives each of a client's two limits", "[shares]") {
  World world(1, {.clients = 5});
  world.route().rate_limits.max_rate_per_client = 100;
  world.route().client_limits = {{client_number(2), 256 * 150, {}},
                                 rate_for({config::parse_subnet("198.18.1.0/30")}, 300),
                                 rate_for(client_number(1), 500),
                                 rate_for(client_number(4), config::ClientLimit::off)};
  world.start();
  check_rates(world,
              {flood(world, 3), flood(world, 1, {.client = 1}), flood(world, 1, {.client = 2}, 256),
               flood(world, 1, {.client = 3}), steady(world, {.client = 4})},
              {300, 500, 150, 100, 2000});
  CHECK(world.finish() == "");
}

TEST_CASE("a host's limit is shared by its addresses, and spares other hosts there", "[shares]") {
  World world(1, {.clients = 2});
  world.add_route("nvme-of").client_limits = {rate_for({.host = "nqn.busy"}, 400),
                                              rate_for(client_number(0), 700)};
  world.start();
  const std::vector<Talks> hosts{reading_host(world, "nqn.busy", 0),
                                 reading_host(world, "nqn.busy", 1),
                                 reading_host(world, "nqn.other", 0)};
  check_rates(world, hosts, {200, 200, 700});

  CHECK(world.relay().runtime_limits().set({rate_for({.host = "nqn.other"}, 300)}).held == 1);
  check_rates(world, hosts, {200, 200, 300});
  CHECK(world.finish() == "");
}

TEST_CASE("a command sets, changes and clears a limit on open and new connections", "[shares]") {
  World world(GENERATE(1U, 2U), {.clients = 2});
  world.route().client_limits = {rate_for(client_number(0), 1000)};
  world.start();
  Talks first = steady(world);
  const Talks second = steady(world, {.client = 1});
  const auto limits = [&]() -> auto& { return world.relay().runtime_limits(); };

  CHECK(limits().set({rate_for(client_number(0), 200)}).held == 1);
  first.push_back(steady(world).front());
  check_rates(world, {first, second}, {200, 2000});
  CHECK(world.status().connections.front().max_rate == 200);

  const control::LimitedConnections count = limits().set({rate_for(every_client(), 500)});
  CHECK(std::pair(count.held, count.overridden) == std::pair(1UL, 2UL));
  check_rates(world, {first, second}, {200, 500});

  // What a command has set comes before the file's entry, however narrow that is.
  CHECK(limits().clear("", client_number(0)));
  check_rates(world, {first, second}, {500, 500});
  CHECK(limits().clear("", {}));
  CHECK_FALSE(limits().clear("", {}));
  check_rates(world, {first, second}, {1000, 2000});

  world.route().client_limits = {rate_for(client_number(1), 300)};
  REQUIRE(world.reload().error.empty());
  check_rates(world, {first, second}, {4000, 300});
  CHECK(world.finish() == "");
}

TEST_CASE("a limit for one client leaves the rest of the route's limit to the others", "[shares]") {
  World world(1, {.clients = 2});
  world.route().rate_limits.max_rate = 2000;
  world.start();
  CHECK(world.relay().runtime_limits().set({rate_for(client_number(0), 400)}).held == 0);
  check_rates(world, {flood(world, 4), flood(world, 1, {.client = 1})}, {400, 1600});
  CHECK(world.finish() == "");
}

TEST_CASE("a runtime limit spans routes unless it names one, and lasts as its route does",
          "[shares]") {
  World world;
  world.add_route().name = "second";
  world.start();
  const std::vector<Talks> talks{steady(world), steady(world, {.port = second_route_port})};
  CHECK(world.relay().runtime_limits().set({rate_for(client_number(0), 600)}).held == 2);
  check_rates(world, talks, {300, 300});
  CHECK(world.relay().runtime_limits().set({rate_for(client_number(0), 200), "second"}).held == 1);
  check_rates(world, talks, {600, 200});

  world.config.routes[1].name = "renamed";
  world.config.routes[1].rate_limits.max_rate = 5000;
  REQUIRE(world.reload().error.empty());
  check_rates(world, talks, {600, 200});
  CHECK(world.status().limited_clients.back().route == "renamed");

  const config::Route removed = world.config.routes.back();
  world.config.routes.pop_back();
  REQUIRE(world.reload().error.empty());
  check_rates(world, talks, {600, 200});
  world.relay().drains().close({"renamed"});
  REQUIRE(world.eventually([&] { return world.status().routes.size() == 1; }));
  world.config.routes.push_back(removed);
  REQUIRE(world.reload().error.empty());
  CHECK(world.status().limited_clients.size() == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("a runtime limit that could never apply is refused", "[shares]") {
  World world;
  world.add_route("datagrams").name = "flows";
  world.start();
  control::RuntimeLimits& limits = world.relay().runtime_limits();
  CHECK_THROWS_WITH(limits.set({rate_for(every_client(), 1), "flow"}),
                    ContainsSubstring("no route is named flow; the choices are"));
  CHECK_THROWS_WITH(limits.set({rate_for(every_client(), 1), "flows"}),
                    ContainsSubstring("protocol datagrams has no rate limits"));
  CHECK_THROWS_WITH(limits.set({rate_for({.host = "nqn.a"}, 1)}),
                    ContainsSubstring("no route can take this limit"));
  CHECK(world.status().limited_clients.empty());
  CHECK(world.finish() == "");
}

}  // namespace
}  // namespace ibrelay::model
