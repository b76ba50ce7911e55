// Where real cards and fabrics differ from Soft-RoCE.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

std::string failure_at_start(World& world) {
  world.launch();
  REQUIRE(world.run_until([&] { return world.has_stopped(); }, 5s));
  return world.relay().failure().value_or("");
}

}  // namespace

TEST_CASE("a window that the card refuses stops the start, or the reload, by name") {
  World world(1, {.device = {.card = mlx5}});
  const auto names_the_limit =
      ContainsSubstring("8193 entries, and back takes at most 8192; lower window");
  SECTION("start") {
    world.route().window = 8192;
    CHECK_THAT(failure_at_start(world), names_the_limit);
  }
  SECTION("reload") {
    world.route().window = 8191;
    world.start();
    world.route().window = 8192;
    CHECK_THAT(world.reload().error, names_the_limit);
    connected(world);
    CHECK(world.finish() == "");
  }
}

TEST_CASE("an iWARP device on either side stops the start, by name") {
  World world;
  world.fabric.add_device(world.host, {.name = "rnic", .iwarp = true}, "198.19.0.2");
  if (GENERATE(false, true)) {
    world.route().listen = endpoint_of("198.19.0.2", first_route_port);
  } else {
    world.route().backends.front().source = endpoint_of("198.19.0.2");
  }
  CHECK_THAT(failure_at_start(world), ContainsSubstring("rnic is an iWARP device"));
}

TEST_CASE("the backend's leg has the client's class of service, unless the route sets one") {
  World world(each_seed());
  const bool route_decides = GENERATE(false, true);
  if (route_decides) {
    world.route().type_of_service = 32;
    world.route().service_level = 1;
  }
  world.start();
  Conversation& talk = await_answer(
      world, world.converse({.manners = {.type_of_service = 106, .service_level = 3}}));
  for (const Peer* peer : {talk.client, &talk.server()}) {
    const ibv_ah_attr path = world.attributes_towards(*peer).ah_attr;
    CHECK(path.grh.traffic_class == (route_decides ? 32 : 106));
    CHECK(path.sl == (route_decides ? 1 : 3));
  }
  CHECK(talk.server().type_of_service() == (route_decides ? 32 : 106));
  CHECK(world.finish() == "");
}

TEST_CASE("a leg on InfiniBand keeps its path's service level, even if that is 0") {
  World world(each_seed());
  make_subnet(1, {&world.back, &world.servers.front().port()});
  world.start();
  Conversation& talk = await_answer(world, world.converse({.manners = {.service_level = 3}}));
  CHECK(world.attributes_towards(*talk.client).ah_attr.sl == 3);
  CHECK(world.attributes_towards(talk.server()).ah_attr.sl == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("ack_timeout is rounded up to the next that a QP can have") {
  World world;
  const auto [timeout, code] = GENERATE(table<Duration, int>({{1ms, 8}, {1s, 18}, {1100ms, 19}}));
  world.route().ack_timeout = timeout;
  world.start();
  Conversation& talk = connected(world);
  CHECK(world.attributes_towards(*talk.client).timeout == code);
  CHECK(world.attributes_towards(talk.server()).timeout == code);
  CHECK(world.finish() == "");
}

TEST_CASE("each leg agrees on the ECE options that its peer and the card share") {
  const bool card_has_ece = GENERATE(false, true);
  World world(each_seed(), {.device = {.card = card_has_ece ? mlx5 : irdma}});
  const std::uint32_t own = world.front.device->spec.card.ece_options;
  world.start();
  constexpr std::uint32_t offered = 0xfffffffd;
  const Script peer{.manners = {.ece_options = offered}};
  Conversation& talk = await_answer(world, world.converse(peer, peer));
  REQUIRE(talk.was_established());
  CHECK((talk.server().ece_heard().vendor_id != 0) == card_has_ece);
  CHECK((talk.client->ece_heard().vendor_id != 0) == card_has_ece);
  if (card_has_ece) {
    CHECK(talk.server().ece_heard().options == own);
    CHECK(talk.client->ece_heard().options == (own & offered));
    ibv_ece agreed{};
    REQUIRE(ibv_query_ece(world.leg_to(talk.server()), &agreed) == 0);
    CHECK(agreed.options == (own & offered));
  }
  CHECK(connected(world).server().ece_heard().vendor_id == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("a stale-connection reject is tried again, and never marks the backend down") {
  World world(each_seed());
  world.start();
  const int stale = world.servers.front().host().stale_rejections = GENERATE(1, 4, 5);
  CHECK(try_connecting(world).was_established() == (stale < 5));
  CHECK(world.logged("backend down").empty());
  CHECK(world.status().ready);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
