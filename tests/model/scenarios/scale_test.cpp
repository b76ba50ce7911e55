// A relay with more routes and connections than one turn can visit. bench/control_bench/growth.sh
// checks how the cost of each operation grows.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

constexpr std::size_t crowd_routes = 150;
constexpr std::size_t crowd_clients = 300;

/// Connects a client from each address, each of which exchanges two messages.
void gather_crowd(World& world) {
  while (world.config.routes.size() < crowd_routes) world.add_route();
  world.start();
  for (std::size_t client = 0; client < crowd_clients; ++client) {
    const auto port = static_cast<std::uint16_t>(first_route_port + client % crowd_routes);
    connected(world, {.port = port, .client = client});
  }
  world.run_for(10ms);
}

control::Status collected_status(World& world) {
  std::vector<control::Status> answers;
  world.relay().collect_status(/*with_connections=*/true, [&](control::Status status) {
    answers.push_back(std::move(status));
  });
  REQUIRE(world.run_until([&] { return !answers.empty(); }));
  return answers.front();
}

}  // namespace

TEST_CASE("a large status is read over several turns, and is whole") {
  World world(1, {.clients = crowd_clients});
  gather_crowd(world);
  const std::uint64_t turns_before = world.scheduler.turns("control");
  const control::Status status = collected_status(world);
  CHECK(world.scheduler.turns("control") - turns_before >= (crowd_routes + crowd_clients) / 128);
  CHECK(status.routes.size() == crowd_routes);
  CHECK(status.clients.size() == crowd_clients);
  CHECK(status.connections.size() == crowd_clients);
  CHECK(world.finish() == "");
}

TEST_CASE("a connection that closes while the status is being read is counted exactly once") {
  World world(1, {.clients = crowd_clients});
  gather_crowd(world);
  world.scheduler.habits().turn = 100us;
  for (Conversation& talk : world.conversations) {
    talk.client->leave(Peer::Departure::disconnect, talk.number * 7 % crowd_clients * 50us);
  }

  std::size_t closed_between_steps = 0;
  for (std::size_t open = crowd_clients; open != 0;) {
    const control::Status status = collected_status(world);
    std::uint64_t by_route = 0;
    std::uint64_t by_client = 0;
    open = 0;
    for (const control::RouteStatus& route : status.routes) {
      by_route += route.totals.from.client.received;
      open += route.connections;
    }
    for (const auto& client : status.clients) by_client += client.traffic.messages.client;
    REQUIRE(by_route == 2 * crowd_clients);
    REQUIRE(by_client == 2 * crowd_clients);
    closed_between_steps += open - status.connections.size();
  }
  CHECK(closed_between_steps > 0);
  CHECK(world.finish() == "");
}

TEST_CASE("a status that is being read survives a reload that replaces every route") {
  World world(1, {.clients = crowd_clients});
  gather_crowd(world);
  std::vector<std::size_t> listed;
  for (int request = 0; request < 20; ++request) {
    world.relay().collect_status(/*with_connections=*/true, [&](const control::Status& status) {
      listed.push_back(status.connections.size());
    });
  }
  for (config::Route& route : world.config.routes) {
    route.name += "-new";
    route.listen = endpoint_of(front_address, static_cast<std::uint16_t>(route.listen.port + 1000));
  }
  CHECK(world.reload().error == "");
  CHECK(listed.size() < 20);
  REQUIRE(world.run_until([&] { return listed.size() == 20; }));
  CHECK(listed == std::vector<std::size_t>(20, crowd_clients));
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
