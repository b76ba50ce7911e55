// The relay is ready when a client would be served, and becomes so again with no client's help.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

void await_obstacle(World& world, const std::string& text, Duration limit = 5s) {
  const auto is_named = [&] { return world.status().obstacle.find(text) != std::string::npos; };
  const bool named = world.eventually(is_named, limit);
  INFO(world.status().obstacle);
  REQUIRE(named);
  CHECK_FALSE(world.status().ready);
}

void await_readiness(World& world, Duration limit = 5s) {
  const bool ready = world.eventually([&] { return world.status().ready; }, limit);
  INFO(world.status().obstacle);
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

TEST_CASE("a backend is unknown until it is tried, and a dead one is waited out") {
  World world(each_seed());
  world.start();
  const auto health = [&] { return world.status().routes.at(0).backends.at(0).health; };
  CHECK(health() == control::Health::unknown);
  world.servers.front().stop_listening();
  try_connecting(world);
  CHECK(health() == control::Health::down);
  await_obstacle(world, "backend server0 is down", 0s);
  world.start_listening(0);
  await_readiness(world);
  connected(world);
  CHECK(health() == control::Health::up);
  CHECK(world.finish() == "");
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
  CHECK(world.status().routes.at(0).obstacle == "it is drained");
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
