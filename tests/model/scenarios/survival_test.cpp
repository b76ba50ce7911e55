// Hosts, links, devices and calls that fail.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {

TEST_CASE("a crashed host is found within keepalive and 8 s, and live idle peers stay") {
  World world(each_seed(), {.servers = 2});
  world.start();
  const bool idle = GENERATE(true, false);
  Conversation& doomed = await_answer(world, world.converse(idle ? Script() : ticking(1h)));
  // With no receive posted, it shows that probes need none.
  Conversation& live = await_answer(world, world.converse({}, {.manners = {.receives = 0}}));
  REQUIRE(server_of(world, doomed) != server_of(world, live));

  world.run_for(1s);
  world.fabric.set_cut(doomed.server().machine().port(), true);
  const LogLine& close = await_close(world, doomed, idle ? 10s + 8s : 8s);
  CHECK(close.field("reason") == "server_silent");
  CHECK(world.run_until([&] { return doomed.client->status() == Status::disconnected; }, 1s));
  world.run_for(60s);
  CHECK(live.client->is_established());
  CHECK(live.server().is_established());
  CHECK(world.finish() == "");
}

TEST_CASE("a peer that forbids remote writes is told apart, with the remedy") {
  World world(each_seed());
  world.start();
  Conversation& talk = world.converse({.manners = {.allows_writes = false}});
  CHECK_THAT(await_close(world, talk).text, ContainsSubstring("keepalive: off"));
  CHECK(world.finish() == "");
}

TEST_CASE("new connections work after an address returns at another GID index") {
  World world(each_seed());
  world.first_tag = 1;
  world.route().backends[0].source = endpoint_of(back_address);
  world.start();
  Conversation& old = connected(world);
  world.run_for(1ms);
  const bool at_front = GENERATE(true, false);
  Port& port = at_front ? world.front : world.back;
  const std::string_view address = at_front ? front_address : back_address;
  const auto old_index = port.index_of(parse_gid(address));

  world.fabric.remove_address(port, address);
  CHECK_FALSE(try_connecting(world).was_established());
  world.fabric.add_address(port, address);
  REQUIRE(port.index_of(parse_gid(address)) != old_index);
  REQUIRE(world.eventually([&] { return world.is_ready(); }));
  connected(world);
  CHECK(await_close(world, old).is_abnormal_close());
  CHECK(world.finish() == "");
}

TEST_CASE("a removed device is let go, other routes continue, and its listeners return") {
  World world(each_seed());
  if (GENERATE(true, false)) world.route().listen = endpoint_of("0.0.0.0", first_route_port);
  world.add_route().listen = endpoint_of(back_address, first_route_port + 1);
  world.fabric.add_address(world.clients[0].port(), "198.19.2.1");
  world.start();
  Conversation& elsewhere =
      world.converse(ticking(15s), {}, {.port = first_route_port + 1, .host = back_address});
  const Script flood{.sends = {.count = 1'000'000}};
  Conversation& loaded = await_answer(world, world.converse(flood, flood));
  world.run_for(200us);

  Device& device = *world.front.device;
  world.fabric.remove_device(device);
  // What the surviving server sends meanwhile is discarded, and there is no need to count it.
  loaded.server().leave(Peer::Departure::disconnect, 1ms);
  REQUIRE(world.run_until([&] { return device.open_contexts == 0; }, 5s));
  CHECK(await_close(world, loaded).is_abnormal_close());

  world.fabric.restore_device(device);
  REQUIRE(world.eventually([&] { return world.status().ready; }, 2s));
  connected(world);
  await_whole(world, elsewhere);
  CHECK(world.finish() == "");
}

TEST_CASE("a device that returns and at once goes again, unannounced, is let go again") {
  World world(each_seed());
  world.fabric.quirks().removal_is_announced = world.fabric.quirks().removal_is_fatal = false;
  world.start();
  Device& device = *world.front.device;
  for (int round = 0; round < 2; ++round) {
    connected(world);
    world.fabric.remove_device(device);
    REQUIRE(world.run_until([&] { return device.open_contexts == 0; }, 5s));
    world.fabric.restore_device(device);
    REQUIRE(world.eventually([&] { return world.status().ready; }, 2s));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a device that one listing skips is not taken for removed") {
  World world(each_seed());
  world.start();
  Conversation& conversation = await_answer(world, world.converse(ticking(10s), {}));
  Device& device = *world.back.device;
  device.host->skipped_by_next_list = &device;
  REQUIRE(world.run_until([&] { return device.host->skipped_by_next_list == nullptr; }, 5s));
  await_whole(world, conversation);
  CHECK(world.logged("device removed").empty());
  CHECK(world.finish() == "");
}

TEST_CASE("losing the last device stops the relay with a reason") {
  World world(each_seed(), {.cabling = Layout::Cabling::two_ports});
  world.start();
  connected(world);
  world.fabric.remove_device(*world.front.device);
  REQUIRE(world.run_until([&] { return world.has_stopped(); }, 5s));
  CHECK_THAT(world.relay().failure().value_or(""), ContainsSubstring("last RDMA device"));
  CHECK(world.finish() == "");
}

TEST_CASE("a listener's port has a worker before its first client, while another listener waits") {
  World world(each_seed());
  world.add_route("messages").listen = endpoint_of("198.18.0.99", first_route_port);
  const bool comes_later = GENERATE(false, true);
  if (comes_later) world.fabric.remove_address(world.front, front_address);
  world.launch();
  world.run_for(10s);
  if (comes_later) world.fabric.add_address(world.front, front_address);
  world.run_for(2s);
  CHECK_FALSE(world.status().ready);
  CHECK(world.status().workers.size() == 2);
}

TEST_CASE("a listener waits for its address") {
  World world(each_seed());
  world.fabric.remove_address(world.front, front_address);
  world.launch();
  world.run_for(10s);
  CHECK_FALSE(world.status().ready);
  REQUIRE(world.logged("waiting to listen").size() == 1);
  CHECK_THAT(world.logged("waiting to listen")[0].text,
             ContainsSubstring(std::string(front_address)));
  world.fabric.add_address(world.front, front_address);
  REQUIRE(world.eventually([&] { return world.status().ready; }, 2s));
  connected(world);
  CHECK(world.finish() == "");
}

TEST_CASE(
    "a failing backend and twice the allowed clients leave traffic, logs and memory bounded") {
  constexpr std::uint32_t allowed = 20;
  World world(each_seed());
  world.route().max_connections = allowed;
  world.start();
  Conversation& existing = await_answer(world, world.converse(ticking(2s), ticking(2s)));
  const std::uint64_t bytes_of_one = world.host.registered_bytes;
  const std::vector<std::string> held_for_one = world.fabric.leaks(world.host);

  const Script failing = GENERATE(Script{.reason = Disconnect::after_sending},
                                  Script{.manners = {.answer = Manners::Answer::reject}});
  for (int wave = 0; wave < 3; ++wave) {
    for (std::uint32_t count = 0; count < 2 * allowed; ++count) world.converse({}, failing);
    world.run_for(100ms);
  }
  await_whole(world, existing);
  CHECK(rejections(world, control::Reason::max_connections) > 0);
  CHECK(world.logged("connection rejected").size() <= 25);
  CHECK(world.host.peak_registered_bytes <= allowed * bytes_of_one);
  CHECK(world.fabric.leaks(world.host) == held_for_one);
  CHECK(world.finish() == "");
}

TEST_CASE("whichever one call fails, it costs that connection only, and nothing leaks") {
  const std::string protocol = GENERATE("messages", "rping");
  const bool bystander_first = GENERATE(true, false);
  int failing_call = 1;
  for (bool failed = true; failed; ++failing_call) {
    CAPTURE(protocol, bystander_first, failing_call);
    World world(static_cast<std::uint64_t>(failing_call));
    world.add_route(protocol).keepalive.reset();
    world.route().keepalive.reset();
    world.start();
    const Conversation* bystander = bystander_first ? &connected(world) : nullptr;
    world.run_for(1ms);

    failed = false;
    world.host.intercept = [&, calls = 0](std::string_view, const ibv_qp*) mutable {
      const bool fails = ++calls == failing_call;
      failed |= fails;
      return fails;
    };
    const Dialling dialling{.port = first_route_port + 1};
    Conversation& victim =
        protocol == "rping"
            ? world.store({.dialect = &rping_dialect, .commands = 2, .leaves = true}, {}, {},
                          dialling)
            : world.converse(sending(2, Disconnect::after_exchange), sending(2), dialling);
    REQUIRE(world.run_until([&] { return victim.has_ended(); }));
    REQUIRE(world.eventually([&] { return world.status().routes[1].connections == 0; }));
    CHECK((failed || victim.is_whole()));

    world.host.intercept = nullptr;
    connected(world);
    CHECK((bystander == nullptr || bystander->client->is_established()));
    CHECK(world.finish() == "");
  }
  CHECK(failing_call > 30);
}

}  // namespace ibrelay::model
