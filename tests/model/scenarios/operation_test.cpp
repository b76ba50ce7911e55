// What an operator changes while traffic flows.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {

TEST_CASE("a reload adds, changes and removes routes without touching established connections") {
  World world(each_seed(), {.servers = 2});
  world.start();
  Conversation& established = await_answer(world, world.converse(ticking(2s), ticking(2s)));

  world.route().backends = {backend_of(1)};
  world.route().window = 3;
  world.add_route();
  CHECK(world.reload().error == "");
  CHECK(server_of(world, connected(world)) == 1);
  CHECK(world.status().connections.back().usage.credits.client.window == 3);
  connected(world, {.port = first_route_port + 1});

  const config::Route removed = world.route();
  world.config.routes.erase(world.config.routes.begin());
  CHECK(world.reload().error == "");
  CHECK(try_connecting(world).client->status() == Status::rejected);
  world.config.routes.push_back(removed);
  CHECK(world.reload().error == "");
  connected(world);

  await_whole(world, established);
  CHECK(world.status().connections.size() == 4);
  CHECK(world.finish() == "");
}

TEST_CASE("a reload whose listener cannot be made changes nothing") {
  World world(each_seed());
  world.start();
  const EventChannel channel;
  const CmId squatter(channel, RDMA_PS_TCP);
  squatter.bind(address_of(front_address, 9000));
  world.route().listen = endpoint_of(front_address, 9000);
  CHECK_THAT(world.reload().error, ContainsSubstring("cannot listen on 198.18.0.1:9000"));
  connected(world);
  CHECK(world.status().ready);
}

TEST_CASE("a drained backend gets no new connection and keeps its old ones, until resumed") {
  World world(each_seed(), {.servers = 2});
  world.start();
  Conversation& old = connected(world);
  const std::size_t drained = server_of(world, old);
  const control::DrainTarget target{.backend = backend_of(drained).name};
  world.relay().drains().drain(target, std::nullopt);
  for (int count = 0; count < 3; ++count) CHECK(server_of(world, connected(world)) != drained);
  CHECK(old.client->is_established());
  world.relay().drains().resume(target);
  CHECK(server_of(world, connected(world)) != server_of(world, connected(world)));
  CHECK(world.finish() == "");
}

TEST_CASE("a drain's deadline closes whole clients one at a time, and loses nothing") {
  World world(each_seed(), {.clients = 3});
  world.start();
  for (std::size_t count = 0; count < 6; ++count) {
    await_answer(world, world.converse(ticking(1h), {}, {.client = count / 2}));
  }
  world.relay().drains().drain({}, 6s);
  CHECK(try_connecting(world).client->status() == Status::rejected);
  world.run_for(1s);
  for (const std::size_t left : {4U, 2U, 0U}) {
    world.run_for(2s);
    const std::vector<control::ConnectionStatus> open = world.status().connections;
    REQUIRE(open.size() == left);
    for (std::size_t index = 0; index < left; index += 2) {
      CHECK(open[index].legs.client.peer.host() == open[index + 1].legs.client.peer.host());
    }
  }
  CHECK(world.logged("connection closed").size() == 6);
  CHECK(world.finish() == "");
}

TEST_CASE("closing one connection delivers what it had taken, and leaves the others") {
  World world(each_seed());
  world.start();
  Conversation& chosen = await_answer(world, world.converse(sending(100), stalling(2s)));
  Conversation& other = connected(world);
  CHECK(world.relay().close(world.status().connections.front().id));
  const LogLine& close = await_close(world, chosen);
  CHECK(close.field("reason") == "closed_by_operator");
  CHECK(chosen.server().received() == chosen.client->completed());
  CHECK(other.client->is_established());
  CHECK(world.finish() == "");
}

TEST_CASE("a backend that a reload replaced is shown, and can be drained, while it is in use") {
  World world(each_seed(), {.servers = 2});
  world.route().backends = {backend_of(0)};
  world.start();
  Conversation& old = connected(world);
  world.route().backends = {backend_of(1)};
  REQUIRE(world.reload().error == "");
  Conversation& fresh = connected(world);
  const std::vector<control::BackendStatus> shown = world.status().routes.at(0).backends;
  REQUIRE(shown.size() == 2);
  CHECK((shown[1].name == "server0" && shown[1].removed && shown[1].connections == 1));

  const control::DrainTarget target{.backend = "server0"};
  world.relay().drains().drain(target, 1s);
  CHECK(world.relay().drains().remaining(target) == 1);
  CHECK(await_close(world, old).field("reason") == "drained");
  CHECK(fresh.client->is_established());
  CHECK(world.status().routes.at(0).backends.size() == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("counts survive a route's or a backend's removal, and a backend's change of address") {
  World world(each_seed(), {.servers = 2});
  world.route().backends = {backend_of(0)};
  world.add_route();
  world.start();
  Conversation& talk = connected(world);
  talk.client->leave();
  await_close(world, talk);

  const config::Config whole = world.config;
  SECTION("route") { world.config.routes.erase(world.config.routes.begin()); }
  SECTION("backend") { world.route().backends = {backend_of(1)}; }
  SECTION("address") { world.route().backends[0].endpoint = backend_of(1).endpoint; }
  REQUIRE(world.reload().error == "");
  world.run_for(1s);
  world.config = whole;
  REQUIRE(world.reload().error == "");
  CHECK(server_of(world, connected(world)) == 0);
  const control::RouteStatus route = world.status().routes.at(0);
  CHECK(route.accepted == 2);
  CHECK(route.totals.from.client.received == 4);
  CHECK(route.backends.at(0).accepted == 2);
  CHECK(world.finish() == "");
}

TEST_CASE("a deadline closes one host's paths far apart, and a shorter deadline overrules it") {
  World world(each_seed(), {.clients = 3});
  world.add_route();
  world.start();
  std::vector<std::pair<Peer*, Peer*>> hosts;
  for (std::size_t client = 0; client < 3; ++client) {
    Peer* first = connected(world, {.client = client}).client;
    hosts.emplace_back(first,
                       connected(world, {.port = first_route_port + 1, .client = client}).client);
  }
  world.relay().close_within(1h);
  world.relay().close_within(60s);
  world.relay().close_within(2h);
  world.relay().drains().resume({});
  REQUIRE(world.run_until([&] { return world.has_stopped(); }, 62s));
  for (const auto& [first, second] : hosts) {
    CHECK(std::chrono::abs(first->ended_at() - second->ended_at()) > 29s);
  }
  CHECK(world.logged("connection closed").size() == 6);
  CHECK(world.finish() == "");
}

TEST_CASE("the debug level logs each step of a connection, and the default level none") {
  World world;
  const bool debugs = GENERATE(false, true);
  if (debugs) world.config.log.level = log::Level::debug;
  world.start();
  connected(world);
  for (const char* step : {"client admitted", "connecting to backend", "connection open"}) {
    CHECK(world.logged(step).size() == (debugs ? 1 : 0));
  }
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
