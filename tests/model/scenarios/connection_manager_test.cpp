// Devices and addresses that change, and route lookups that block, with and without a supervisor.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

bool is_listening(const World& world) { return world.status().routes.front().listening; }

std::string ids_held(const World& world) {
  for (const std::string& line : world.fabric.leaks(world.host)) {
    if (line.ends_with("CM id")) return line;
  }
  return "none";
}

}  // namespace

TEST_CASE("a device may go between any two events of a connection's life") {
  const bool supervised = GENERATE(false, true);
  const bool at_front = GENERATE(false, true);
  const bool announced = GENERATE(false, true);
  int removal_point = 1;
  for (bool removed = true; removed; ++removal_point) {
    CAPTURE(supervised, at_front, announced, removal_point);
    World world(static_cast<std::uint64_t>(removal_point));
    world.first_tag = 1;
    world.supervised = supervised;
    world.fabric.quirks().removal_is_announced = announced;
    world.start();
    world.run_for(1ms);

    Device& device = *(at_front ? world.front : world.back).device;
    world.host.before_cm_event = [&, events = 0]() mutable {
      if (++events == removal_point) world.fabric.remove_device(device);
    };
    world.converse(sending(2, Disconnect::after_exchange), sending(2));
    world.run_for(5s);
    world.host.before_cm_event = nullptr;
    removed = !device.present;
    if (removed) REQUIRE(world.run_until([&] { return device.open_contexts == 0; }, 5s));
    world.fabric.restore_device(device);
    REQUIRE(world.eventually([&] { return world.is_ready(); }));
    connected(world);
    CHECK(world.finish() == "");
  }
  CHECK(removal_point > 7);
}

TEST_CASE("a client whose backend's device goes during the route lookup is answered at once") {
  World world(each_seed());
  world.supervised = GENERATE(false, true);
  world.fabric.quirks().removal_is_announced = true;
  world.start();
  world.run_for(1ms);
  world.host.route_lookup_time = 3s;
  Conversation& talk = world.converse({});
  world.run_for(1s);
  world.fabric.remove_device(*world.back.device);
  CHECK(world.run_until([&] { return talk.client->has_ended(); }, 100ms));
  CHECK(world.run_until([&] { return world.back.device->open_contexts == 0; }, 5s));
  CHECK(world.finish() == "");
}

TEST_CASE("a slow route lookup delays only the connections that need one") {
  World world(each_seed());
  world.supervised = GENERATE(false, true);
  world.start();
  Conversation& old = connected(world);
  world.host.route_lookup_time = 5s;
  Conversation& slow = world.converse(sending(2), sending(2));
  world.run_for(1s);
  old.client->leave();
  CHECK_FALSE(await_close(world, old, 100ms).is_abnormal_close());
  CHECK_FALSE(slow.was_established());
  await_whole(world, slow);
  CHECK(world.finish() == "");
}

TEST_CASE("route lookups that never return leave one id behind, however many clients gave up") {
  World world(each_seed());
  world.route().connect_timeout = 2s;
  world.start();
  world.run_for(1ms);
  REQUIRE(ids_held(world) == "1 CM id");
  world.scheduler.set_paused("routes", true);
  for (int count = 0; count < 5; ++count) CHECK_FALSE(try_connecting(world).was_established());
  // The relay's own check of the path holds another id now and then.
  CHECK(world.run_until([&] { return ids_held(world) == "2 CM id"; }, 5s));
  world.scheduler.set_paused("routes", false);
  connected(world);
  CHECK(world.finish() == "");
}

TEST_CASE("a listener follows its address to another port") {
  World world(each_seed());
  world.supervised = GENERATE(false, true);
  world.start();
  world.fabric.move_address(world.front, world.back, front_address);
  REQUIRE(world.eventually([&] { return !world.status().ready; }, 10ms));
  CHECK_THAT(world.logged("waiting to listen").at(0).text, ContainsSubstring("was removed"));
  REQUIRE(world.eventually([&] { return world.status().ready; }, 2s));
  connected(world);
  CHECK(world.finish() == "");
}

TEST_CASE("a listener is down while its address is away, whatever happens to other addresses") {
  World world(each_seed());
  world.supervised = GENERATE(false, true);
  const bool ipv6 = GENERATE(false, true);
  const std::string_view own = ipv6 ? front_address_ipv6 : front_address;
  world.route().listen = endpoint_of(own, first_route_port);
  world.start();
  world.fabric.remove_address(world.front, ipv6 ? front_address : front_address_ipv6);
  world.run_for(10ms);
  CHECK(is_listening(world));
  world.fabric.remove_address(world.front, own);
  world.run_for(5s);
  CHECK_FALSE(is_listening(world));
  world.fabric.add_address(world.front, own);
  CHECK(world.eventually([&] { return is_listening(world); }, 2s));
  CHECK(world.finish() == "");
}

TEST_CASE("a bond's failover renews the listener, and leaves connections alone") {
  World world(each_seed());
  world.supervised = GENERATE(false, true);
  world.start();
  Conversation& old = await_answer(world, world.converse(ticking(1s)));
  world.fabric.fail_over(world.front);
  REQUIRE(world.eventually([&] { return !world.status().ready; }, 10ms));
  CHECK_THAT(world.logged("waiting to listen").at(0).text, ContainsSubstring("bond"));
  REQUIRE(world.eventually([&] { return world.status().ready; }, 2s));
  connected(world);
  await_whole(world, old);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
