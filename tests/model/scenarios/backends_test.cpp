// Choosing a backend, and failing over.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

std::vector<std::size_t> spread_of(World& world, int connections) {
  std::vector<std::size_t> counts(world.servers.size());
  for (; connections > 0; --connections) ++counts[server_of(world, connected(world))];
  return counts;
}

using Spread = std::vector<std::size_t>;

std::string start_of(const Bytes& greeting) {
  return reinterpret_cast<const char*>(greeting.data());
}

}  // namespace

TEST_CASE("round-robin shares connections evenly") {
  World world(each_seed(), {.servers = 3});
  world.start();
  CHECK(spread_of(world, 6) == Spread{2, 2, 2});
  CHECK(world.finish() == "");
}

TEST_CASE("least-connections refills the backend that has lost its clients") {
  World world(each_seed(), {.servers = 3});
  world.route().balance = config::Balance::least_connections;
  world.start();
  REQUIRE(spread_of(world, 6) == Spread{2, 2, 2});
  for (const auto& server : world.servers[1].peers()) server->leave();
  world.run_for(1s);
  CHECK(spread_of(world, 2) == Spread{0, 2, 0});
  CHECK(world.finish() == "");
}

TEST_CASE("balancing by address keeps each client on one backend, and uses them all") {
  World world(1, {.servers = 3, .clients = 30});
  world.route().balance = config::Balance::client_address;
  world.start();
  Spread counts(3);
  for (std::size_t client = 0; client < 30; ++client) {
    const std::size_t server = server_of(world, connected(world, {.client = client}));
    CHECK(server_of(world, connected(world, {.client = client})) == server);
    ++counts[server];
  }
  CHECK(std::ranges::min(counts) >= 4);
  CHECK(world.finish() == "");
}

TEST_CASE("a backend whose ARP reply the kernel overlooks is not taken for a silent one") {
  World world(each_seed(), {.servers = 3});
  world.fabric.timing().overlooks_arp_replies = true;
  world.start();
  CHECK(spread_of(world, 6) == Spread{2, 2, 2});
  CHECK(world.finish() == "");
}

TEST_CASE("a backup serves only while every other backend is down") {
  World world(each_seed(), {.servers = 3});
  world.route().backends[0].backup = true;
  world.start();
  CHECK(spread_of(world, 4) == Spread{0, 2, 2});
  world.servers[1].stop_listening();
  CHECK(spread_of(world, 2) == Spread{0, 0, 2});
  world.servers[2].stop_listening();
  CHECK(spread_of(world, 2) == Spread{2, 0, 0});
  world.start_listening(1);
  world.run_for(31s);
  CHECK(spread_of(world, 2) == Spread{0, 2, 0});
  CHECK(world.finish() == "");
}

TEST_CASE(
    "a silent backend costs one client its share of connect_timeout, and no client an error") {
  World world(each_seed(), {.servers = 2});
  world.route().backends[1].backup = true;
  world.start();
  world.fabric.set_cut(world.servers[0].port(), true);
  const Time start = world.fabric.now();
  CHECK(server_of(world, connected(world)) == 1);
  const Time failed_over = world.fabric.now();
  CHECK(failed_over - start < world.route().connect_timeout / 2 + 100ms);
  connected(world);
  CHECK(world.fabric.now() - failed_over < 100ms);
  CHECK(world.logged("backend down").size() == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("with every backend silent, the client is rejected within connect_timeout") {
  World world(each_seed(), {.servers = 2});
  world.start();
  for (Machine& server : world.servers) world.fabric.set_cut(server.port(), true);
  const Time start = world.fabric.now();
  CHECK(try_connecting(world).client->status() == Status::rejected);
  CHECK(world.fabric.now() - start < world.route().connect_timeout + 100ms);
  CHECK(rejections(world, control::Reason::backend_unreachable) == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("a failed backend is tried ever less often, and is used again when it returns") {
  World world(1, {.servers = 2});
  world.start();
  world.servers[0].stop_listening();
  const auto failures_in = [&](Duration period) {
    const std::uint64_t before = world.status().routes[0].backends[0].failures;
    for (Duration passed{}; passed < period; passed += 500ms) {
      connected(world).client->leave();
      world.run_for(500ms);
    }
    return world.status().routes[0].backends[0].failures - before;
  };
  // Pauses of 1, 2, 4, 8, 16 and then 30 s.
  CHECK(failures_in(12s) == 4);
  CHECK(failures_in(12s) == 1);
  world.start_listening(0);
  CHECK(failures_in(31s) == 0);
  CHECK(world.status().routes[0].backends[0].health == control::Health::up);
  CHECK(spread_of(world, 4) == Spread{2, 2});
  CHECK(world.finish() == "");
}

TEST_CASE("an application's rejection passes through, and is no failure of the backend") {
  World world(each_seed(), {.servers = 2});
  world.start();
  Conversation& talk = await_answer(
      world, world.converse({}, {.manners = {bytes_of("go away"), Manners::Answer::reject}}));
  CHECK(talk.client->status() == Status::rejected);
  CHECK(start_of(talk.client->greeting_heard()) == "go away");
  CHECK(talk.servers.size() == 1);
  const control::Status status = world.status();
  for (const control::BackendStatus& backend : status.routes[0].backends) {
    CHECK(backend.failures == 0);
  }
  CHECK(world.finish() == "");
}

TEST_CASE("private data passes both ways, between IPv6 on one side and IPv4 on the other") {
  World world(each_seed());
  world.route().listen = endpoint_of(front_address_ipv6, first_route_port);
  world.start();
  const Bytes longest = pattern(Random(1), 196);
  Conversation& talk =
      await_answer(world, world.converse({.manners = {bytes_of("hello")}}, {.manners = {longest}},
                                         {.host = front_address_ipv6}));
  CHECK(start_of(talk.server().greeting_heard()) == "hello");
  CHECK(same_bytes(talk.client->greeting_heard(), longest));
  CHECK(talk.server().remote_address().host() == back_address);
  CHECK(world.finish() == "");
}

TEST_CASE("a backend whose name leads to the route's own listener is not dialled") {
  World world(each_seed());
  world.route().backends = {{"itself", {std::string(front_address), first_route_port}}};
  world.start();
  CHECK(try_connecting(world).client->status() == Status::rejected);
  REQUIRE(world.logged("connection rejected").size() == 1);
  CHECK_THAT(world.logged("connection rejected").front().field("detail"),
             ContainsSubstring("own listener"));
  CHECK(world.finish() == "");
}

TEST_CASE("a route's type of service marks both of the relay's legs") {
  World world(each_seed());
  world.route().type_of_service = 104;
  world.start();
  Conversation& talk = connected(world);
  for (const Peer* peer : {talk.client, &talk.server()}) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    ibv_query_qp(world.leg_to(*peer), &attributes, IBV_QP_AV, &unused);
    CHECK(attributes.ah_attr.grh.traffic_class == 104);
  }
  // The connect request carries it, so the server's replies have it too.
  CHECK(talk.server().type_of_service() == 104);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
