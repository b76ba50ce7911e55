// Health checks, weights, and clients that must stay with their server.

#include <unistd.h>

#include <filesystem>

#include "config/addresses.hpp"
#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

using control::Health;

void check_every_backend(World& world, config::Route& route) {
  world.first_tag = 1;
  for (config::Backend& backend : route.backends) backend.check = {1s, /*rise=*/2, /*fall=*/3};
}

Health health_of(const World& world, std::size_t backend) {
  return world.status().routes.back().backends.at(backend).health;
}

Conversation& mount(World& world, std::size_t client) {
  return await_answer(world, world.store({.dialect = &nfs_dialect}, {}, {},
                                         {.port = first_route_port + 1, .client = client}));
}

std::vector<std::size_t> servers_of_mounts(World& world, std::size_t clients) {
  std::vector<std::size_t> servers;
  servers.reserve(clients);
  for (std::size_t client = 0; client < clients; ++client) {
    servers.push_back(server_of(world, mount(world, client)));
  }
  return servers;
}

}  // namespace

TEST_CASE("a fatal event on a check's QP costs nothing but that check") {
  World world(each_seed());
  check_every_backend(world, world.route());
  world.start();
  world.run_for(500ms);
  REQUIRE(world.run_until([&] { return !world.fabric.queue_pairs(world.host).empty(); }));
  world.fabric.break_queue_pair(world.fabric.queue_pairs(world.host).front());
  world.run_for(5s);
  CHECK(health_of(world, 0) == Health::up);
  CHECK(world.finish() == "");
}

TEST_CASE("checks take a backend down and bring it back, and no client finds out for them") {
  World world(each_seed(), {.servers = 2});
  check_every_backend(world, world.route());
  world.start();
  world.run_for(500ms);
  REQUIRE(health_of(world, 0) == Health::up);

  world.servers[0].stop_listening();
  world.run_for(2s);
  CHECK(health_of(world, 0) == Health::up);
  world.run_for(1s);
  CHECK(health_of(world, 0) == Health::down);
  // Long after an unchecked backend would be tried again.
  world.run_for(60s);
  const std::uint64_t failures = world.status().routes[0].backends[0].failures;
  for (int count = 0; count < 2; ++count) CHECK(server_of(world, connected(world)) == 1);
  CHECK(world.status().routes[0].backends[0].failures == failures);

  world.start_listening(0);
  world.run_for(1s);
  CHECK(health_of(world, 0) == Health::down);
  world.run_for(1s);
  CHECK(health_of(world, 0) == Health::up);
  CHECK(world.logged("backend down").size() == 1);
  CHECK(world.logged("backend up").size() == 1);
  CHECK(world.status().routes[0].accepted == 2);
  CHECK(world.finish() == "");
}

TEST_CASE("readiness follows the checks, and a reload can stop them") {
  World world(each_seed());
  check_every_backend(world, world.route());
  world.servers[0].stop_listening();
  world.launch();
  world.run_for(30s);
  CHECK_THAT(world.status().not_ready_reason, ContainsSubstring("is down"));
  world.start_listening(0);
  world.run_for(3s);
  CHECK(world.status().ready);

  world.route().backends[0].check.reset();
  REQUIRE(world.reload().error.empty());
  world.run_for(1s);
  const std::uint64_t checks = world.checks_answered;
  world.run_for(10s);
  CHECK(world.checks_answered == checks);
  CHECK(world.finish() == "");
}

TEST_CASE("an NFS server that accepts but does not answer is down, whatever clients do") {
  World world(each_seed());
  check_every_backend(world, world.add_route("nfs"));
  world.answers_null_calls = false;
  world.launch();
  world.run_for(500ms);
  CHECK(health_of(world, 0) == Health::unknown);
  world.run_for(1s);
  CHECK(health_of(world, 0) == Health::down);
  CHECK(mount(world, 0).was_established());
  CHECK(health_of(world, 0) == Health::down);
  CHECK(world.finish() == "");
}

TEST_CASE("every way of balancing follows the weights") {
  constexpr std::size_t clients = 120;
  World world(1, {.servers = 2, .clients = clients});
  using config::Balance;
  world.route().balance =
      GENERATE(Balance::round_robin, Balance::least_connections, Balance::client_address);
  world.route().backends[1].weight = 3;
  world.start();
  std::size_t at_lighter = 0;
  for (std::size_t client = 0; client < clients; ++client) {
    if (server_of(world, connected(world, {.client = client})) == 0) ++at_lighter;
  }
  const std::size_t slack = world.route().balance == Balance::client_address ? 10 : 0;
  CHECK((at_lighter >= 30 - slack && at_lighter <= 30 + slack));
  CHECK(world.finish() == "");
}

TEST_CASE("an NFS client has the server that lists it most narrowly, on any relay") {
  World world(each_seed(), {.servers = 3, .clients = 5});
  config::Route& route = world.add_route("nfs");
  route.backends[0].clients = {config::parse_subnet("198.18.1.0/30")};
  route.backends[1].clients = {config::parse_subnet("198.18.1.2"),
                               config::parse_subnet("198.18.1.4")};
  route.backends[2].clients.emplace();
  world.start();
  const std::vector<std::size_t> expected{0, 1, 0, 1};
  CHECK(servers_of_mounts(world, 4) == expected);
  CHECK_FALSE(mount(world, 4).was_established());
  CHECK_THAT(world.logged("connection rejected").at(0).field("detail"),
             ContainsSubstring("no backend lists it"));

  std::ranges::reverse(route.backends);
  route.backends[1].name = "renamed";
  REQUIRE(world.reload().error.empty());
  CHECK(servers_of_mounts(world, 4) == expected);
  world.servers[1].stop_listening();
  CHECK_FALSE(mount(world, 1).was_established());
  CHECK(world.finish() == "");
}

TEST_CASE("a new engine starts with what the last one knew of its backends") {
  control::Handover handover;
  {
    World world(1, {.servers = 2});
    check_every_backend(world, world.route());
    world.fabric.set_cut(world.servers[0].port(), true);
    world.start();
    world.run_for(5s);
    handover = world.relay().handover();
    CHECK(world.finish() == "");
  }
  World world(each_seed(), {.servers = 2});
  check_every_backend(world, world.route());
  world.route().name = "renamed";
  world.fabric.set_cut(world.servers[0].port(), true);
  world.inherited = handover;
  world.launch();
  CHECK(health_of(world, 0) == Health::down);
  CHECK(health_of(world, 1) == Health::up);
  REQUIRE(world.eventually([&] { return world.status().ready; }, 3s));
  const Time before = world.fabric.now();
  for (int count = 0; count < 2; ++count) CHECK(server_of(world, connected(world)) == 1);
  CHECK(world.fabric.now() - before < 10ms);
  CHECK(control::current_name("route0", handover, world.config) == "renamed");
  CHECK(world.finish() == "");
}

TEST_CASE("a storage server that rejects as if overloaded is down, and its client moves on") {
  World world(each_seed(), {.servers = 2});
  config::Route& route = world.add_route("nvme-of");
  route.backends[1].backup = true;
  world.start();
  const Bytes no_resources{std::byte{0}, std::byte{0}, std::byte{6}};
  const Manners overloaded{.greeting = GENERATE_COPY(Bytes(), no_resources),
                           .answer = Manners::Answer::reject};
  Conversation& talk = world.store({.commands = 1}, {.greeting = nvme_greeting(0, 32, 0)},
                                   {.greeting = nvme_welcome()}, {.port = first_route_port + 1});
  talk.make_server = [&, usual = talk.make_server](Machine& machine) -> Peer& {
    if (&machine != &world.servers[0]) return usual(machine);
    return machine.add<StorageServer>(overloaded, Workload());
  };
  await_whole(world, talk);
  CHECK(server_of(world, talk) == 1);
  CHECK(health_of(world, 0) == Health::down);
  CHECK(world.finish() == "");
}

TEST_CASE("a clustered NFS route fails over to its backup, and the client stays there") {
  World world(each_seed(), {.servers = 2});
  config::Route& route = world.add_route("nfs");
  route.clustered = true;
  route.backends[1].backup = true;
  world.start();
  CHECK(server_of(world, mount(world, 0)) == 0);
  world.servers[0].stop_listening();
  CHECK(server_of(world, mount(world, 0)) == 1);
  world.start_listening(0);
  world.run_for(60s);
  CHECK(server_of(world, mount(world, 0)) == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("a drain or a close by subnet touches only those clients, whose traffic stays counted") {
  World world(each_seed(), {.clients = 3});
  world.start();
  Conversation& outside = connected(world, {.client = 0});
  Conversation& inside = connected(world, {.client = 1});
  const control::DrainTarget subnet{.clients = config::Subnet{address_of(client_address(1)), 31}};
  CHECK(world.relay().drains().close(subnet) == 1);
  CHECK(await_close(world, inside).field("reason") == "closed_by_operator");

  Conversation& again = connected(world, {.client = 1});
  const control::ClientTraffic traffic = world.status().clients.at(1).traffic;
  CHECK(traffic.connections == 1);
  CHECK(traffic.messages.client == 4);

  world.relay().drains().drain(subnet, 1s);
  CHECK_FALSE(try_connecting(world, {.client = 2}).was_established());
  CHECK(await_close(world, again).field("reason") == "drained");
  connected(world, {.client = 0});
  CHECK(world.status().ready);
  CHECK_FALSE(world.is_closed(outside));
  world.relay().drains().resume({});
  connected(world, {.client = 2});
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
