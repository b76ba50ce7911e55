// The relay is ready when a client would be served, and becomes so again with no client's help.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

void await_obstacle(World& world, const std::string& text, Duration limit = 5s) {
  const auto is_named = [&] {
    return world.status().not_ready_reason.find(text) != std::string::npos;
  };
  const bool named = world.eventually(is_named, limit);
  INFO(world.status().not_ready_reason);
  REQUIRE(named);
  CHECK_FALSE(world.status().ready);
}

void await_readiness(World& world, Duration limit = 5s) {
  const bool ready = world.eventually([&] { return world.is_ready(); }, limit);
  INFO(world.status().not_ready_reason);
  REQUIRE(ready);
}

}  // namespace

TEST_CASE("a port that is down, on either side, makes the relay unready until it is up") {
  World world(each_seed());
  world.start();
  await_readiness(world, 0s);
  const bool server_side = GENERATE(false, true);
  Port& port = server_side ? world.back : world.front;
  world.fabric.set_active(port, false);
  await_obstacle(world, server_side ? "back:1, which is down" : "front:1 is down");
  world.run_for(10s);
  await_obstacle(world, "is down", 0s);
  world.fabric.set_active(port, true);
  await_readiness(world);
  CHECK(world.servers.front().requests_seen() == 0);
  connected(world);
  CHECK(world.finish() == "");
}

TEST_CASE("one route whose only backend is down keeps the relay unready until a probe finds it") {
  World world(each_seed(), {.servers = 2});
  world.first_tag = 1;
  world.route().backends = {backend_of(0)};
  world.add_route().backends = {backend_of(1)};
  world.start();
  const auto health = [&] { return world.status().routes.at(0).backends.at(0).health; };
  CHECK(health() == control::Health::unknown);
  world.servers.front().stop_listening();
  try_connecting(world);
  CHECK(health() == control::Health::down);
  CHECK_FALSE(world.eventually([&] { return world.is_ready(); }, 1min));
  await_obstacle(world, "backend server0 is down", 0s);

  // Unless someone asks, a server that takes only one client is left for that client.
  world.run_for(1s);
  world.start_listening(0);
  world.run_for(1min);
  CHECK(world.checks_answered == 0);
  await_readiness(world, 50ms);
  CHECK(health() == control::Health::up);
  connected(world);
  CHECK(world.checks_answered == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("a backend that is down is probed while the only other one has no path") {
  World world(each_seed(), {.servers = 2});
  world.fabric.quirks().remembers_neighbours = false;
  world.fabric.set_cut(world.servers.back().port(), true);
  world.route().backends = {backend_of(0)};
  world.start();
  world.servers.front().stop_listening();
  try_connecting(world);
  world.route().backends.push_back(backend_of(1));
  REQUIRE(world.reload().error.empty());
  world.run_for(1min);
  await_obstacle(world, "backend server0 is down", 0s);
  world.run_for(1s);

  world.start_listening(0);
  await_readiness(world);
  CHECK(world.finish() == "");
}

TEST_CASE("a storage route without checks finds its backend again unasked") {
  World world(each_seed());
  world.first_tag = 1;
  world.add_route("nvme-of");
  world.start();
  world.servers.front().stop_listening();
  await_answer(world, world.store({}, {.greeting = nvme_greeting(0, 32, 0)}, {},
                                  {.port = first_route_port + 1}));
  await_obstacle(world, "route route1: backend server0 is down", 0s);
  world.start_listening(0);
  world.run_for(3s);
  CHECK(world.status().ready);
  world.run_for(1min);
  CHECK(world.checks_answered == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("neither a reload nor an upgrade swaps a working address for a missing one") {
  const bool is_source = GENERATE(false, true);
  const auto mistype = [is_source](config::Route& route) {
    if (is_source) route.backends[0].source = endpoint_of("198.19.0.11");
    if (!is_source) route.listen = endpoint_of("198.18.0.11", first_route_port);
  };
  const auto names_it = ContainsSubstring(is_source ? "give way to 198.19.0.11, which"
                                                    : "give way to 198.18.0.11:7471, which");
  control::Handover handover;
  {
    World world;
    world.route().backends[0].source = endpoint_of(back_address);
    world.start();
    const config::Route right = world.route();
    mistype(world.route());
    CHECK_THAT(world.reload().error, names_it);
    connected(world);
    handover = world.relay().handover();

    // A further route may wait for its address, as a floating one does.
    world.route() = right;
    world.add_route().listen = endpoint_of("198.18.0.10", first_route_port);
    CHECK(world.reload().error.empty());
    CHECK(world.finish() == "");
  }
  World world;
  mistype(world.route());
  world.inherited = handover;
  world.launch();
  REQUIRE(world.run_until([&] { return world.has_stopped(); }));
  CHECK_THAT(world.relay().failure().value_or(""), names_it);
}

TEST_CASE("a backend with no path keeps the relay unready, though not from starting") {
  World world(each_seed());
  world.fabric.quirks().remembers_neighbours = false;
  world.fabric.set_cut(world.servers.front().port(), true);
  world.start();
  world.run_for(1min);
  await_obstacle(world, "cannot be reached", 0s);
  CHECK(world.logged("backend not reachable yet").size() == 1);
  world.fabric.set_cut(world.servers.front().port(), false);
  await_readiness(world);
  CHECK(world.finish() == "");
}

TEST_CASE("a drain makes the relay unready once it leaves no route to serve") {
  World world(each_seed());
  world.add_route();
  world.start();
  world.relay().drains().drain({.route = "route0"}, std::nullopt);
  CHECK(world.status().ready);
  CHECK(world.status().routes.at(0).not_ready_reason == "it is drained");
  const control::DrainTarget rest = GENERATE(control::DrainTarget{}, control::DrainTarget{"route1"},
                                             control::DrainTarget{"", "server0"});
  world.relay().drains().drain(rest, std::nullopt);
  await_obstacle(world, "drained", 0s);
  world.relay().drains().resume(rest);
  CHECK(world.status().ready);
  CHECK(world.finish() == "");
}

TEST_CASE("a wildcard listener starts no worker on a port that is down, or on an iWARP device") {
  World world(each_seed());
  world.fabric.set_active(world.fabric.add_device(world.host, {"uncabled"}).port(), false);
  world.fabric.add_device(world.host, {.name = "rnic", .iwarp = true});
  world.route().listen = endpoint_of("0.0.0.0", first_route_port);
  world.start();
  std::set<std::string> devices;
  for (const control::WorkerStatus& worker : world.status().workers) devices.insert(worker.device);
  CHECK(devices == std::set<std::string>{"back", "front"});
  connected(world);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
